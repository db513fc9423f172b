"""A command really fails, its log is explained, the fix is pasted, and the command works."""

import sys

import pytest

from cudabuild._diagnose.explain import remedies, signatures

from support import tools
from support.shell import CUDABUILD, printed_fix
from support.stand_ins import make_uninstallable, offer_conda, offer_wheels, wheel
from support.tools import cudnn, toolkit, write

LOAD = "python3 -c 'import ctypes; ctypes.CDLL(\"./a.so\")'"
KERNEL = '__global__ void k() { asm("griddepcontrol.wait;"); }'
GENCODE = "-gencode=arch=compute_{0},code=sm_{0}".format


def real_toolkit(shell):
    shell.with_toolkit()
    shell.env["PATH"] += f":{tools.CUDA}/bin"


def real_torch(shell):
    shell.with_toolkit().venv()


def empty_venv(shell):
    shell.venv(torch=False)
    return offer_wheels(shell)


def module(name, *lines):
    def offer(shell):
        shell.use_modules("modules")
        shell.modulefile(name, *lines)

    return offer


def library(shell, folder, soname):
    """A real library in `folder`, and an a.so that needs it."""
    shell.run("gcc", "-shared", "-xc", "/dev/null", f"-Wl,-soname,{soname}", "-o", folder / soname)
    shell.run("gcc", "-shared", "a.cpp", "-Wl,--no-as-needed", folder / soname, "-o", "a.so")


def nccl_root(shell):
    shell.env["NCCL_ROOT"] = str(tools.nccl(shell.folder / "nccl"))
    library(shell, shell.folder / "nccl/lib", "libnccl.so.2")


def cuda_11_module(shell):
    lib = toolkit(shell.folder / "cuda", "11.8") / "lib64"
    library(shell, lib, "libcudart.so.11.0")
    module("cuda/11.8", f"prepend-path LD_LIBRARY_PATH {lib}")(shell)
    shell.modulefile("cuda/13.0")


def cuda_home_as_list(shell):
    shell.env["CUDA_HOME"] = f":{tools.CUDA}"


def toolkit_for_gcc_11(shell):
    """The real toolkit's own test of the compiler, with a lower limit."""
    real_toolkit(shell)
    config = (tools.CUDA / "include/crt/host_config.h").read_text()
    write(shell.folder / "limit.h", config.replace("> 15", "> 11").replace("than 15", "than 11"))


def old_gcc_first(shell):
    tools.link(shell.folder / "old/g++", "/usr/bin/g++-11")
    tools.link(shell.folder / "new/g++", "/usr/bin/g++-12")
    shell.env["PATH"] = f"{shell.folder}/old:{shell.env['PATH']}"
    module("gcc/12", f"prepend-path PATH {shell.folder}/new")(shell)


def python_and_conda(shell):
    shell.venv(torch=False)
    offer_conda(shell)


def cmake_of_the_future(shell):
    empty_venv(shell)
    write(shell.folder / "CMakeLists.txt", "cmake_minimum_required(VERSION 99.0)\n")


def submodule_not_fetched(shell):
    kernels = shell.repository(write(shell.folder / "kernels/b.cu").parent)
    shell.env |= {"GIT_ALLOW_PROTOCOL": "file"}
    shell.run("git", "init", "-q")
    shell.run("git", "submodule", "add", "-q", kernels.removeprefix("git+"), "sub")
    shell.run("git", "submodule", "deinit", "-f", "sub")
    write(shell.folder / "build.ninja", "build a: phony sub/b.cu\n")


CASES = [
    ("missing-header", real_torch, "#include <cudnn_version.h>", "g++ -c a.cpp"),
    ("cccl-moved", real_toolkit, "#include <thrust/version.h>", "g++ -c a.cpp"),
    ("missing-python-headers", python_and_conda, "#include <Python.h>", "g++ -E a.cpp -o a.i"),
    ("missing-library", nccl_root, "", "g++ -shared a.cpp -lnccl"),
    ("missing-library", nccl_root, "", LOAD),
    ("built-for-other-cuda", cuda_11_module, "", LOAD),
    ("driver-library-missing", real_toolkit, "", "g++ -shared a.cpp -lcuda"),
    ("unknown-nvcc-option", real_toolkit, "", "nvcc -Wall -c a.cpp"),
    ("compiler-too-new", toolkit_for_gcc_11, "", "nvcc -Xcompiler -include,limit.h -M a.cu"),
    ("arch-unsupported", real_toolkit, "", f"nvcc {GENCODE(60)} {GENCODE(90)} -c a.cu"),
    ("arch-too-old-for-code", real_toolkit, KERNEL, f"nvcc {GENCODE(80)} {GENCODE(90)} -c a.cu"),
    ("no-toolkit", module("cuda/13.0", f"prepend-path PATH {tools.CUDA}/bin"), "", "nvcc -V"),
    ("bad-cuda-home", cuda_home_as_list, "", '"$CUDA_HOME/bin/nvcc" -V'),
    ("build-isolation", empty_venv, "", "python -c 'import torch'"),
    ("missing-build-requirement", empty_venv, "", "python -c 'import psutil'"),
    ("tool-too-old", cmake_of_the_future, "", "cmake ."),
    ("tool-missing", empty_venv, "", 'env PATH="$VIRTUAL_ENV/bin" /bin/sh -c ninja'),
    ("incomplete-source", submodule_not_fetched, "", f"{sys.prefix}/bin/ninja"),
    (
        "no-gpu-at-build",
        real_torch,
        "",
        "python -c 'from torch.utils.cpp_extension import _get_cuda_arch_flags as f; f()'",
    ),
]


@pytest.mark.parametrize(("code", "site", "source", "command"), CASES, ids=[c[0] for c in CASES])
def test_the_fix_for_a_plain_build_makes_it_work(shell, code, site, source, command):
    for name in ("a.cpp", "a.cu"):
        write(shell.folder / name, source + "\n")
    site(shell)
    failed = shell.run("sh", "-c", f"exec 2>&1; {command}", status=None)
    assert failed.returncode
    fix = printed_fix(shell.cudabuild("explain", "-", input=failed.stdout).stdout, code)
    # A log does not say which command wrote it.
    shell.paste(fix.removesuffix("...") + command if fix.endswith("...") else f"{fix} && {command}")


def test_a_newer_gcc_is_loaded_for_headers_that_refuse_this_one(shell):
    old_gcc_first(shell)
    write(shell.folder / "a.cpp", "#if __GNUC__ < 12\n#error a too old version of GCC\n#endif\n")
    log = shell.run("g++", "-c", "a.cpp", status=1).stderr
    shell.paste(shell.findings("-", command="explain", input=log)["compiler-too-old"])
    shell.run("g++", "-c", "a.cpp")


def test_a_missing_compiler_is_loaded(shell):
    module("gcc/12", "prepend-path PATH /usr/bin")(shell)
    tools.link(shell.folder / "bin/tclsh", "/usr/bin/tclsh")
    write(shell.folder / "a.cpp")
    shell.env["PATH"] = str(shell.folder / "bin")
    log = shell.run("/bin/sh", "-c", "g++ -c a.cpp", status=127).stderr
    shell.paste(shell.findings("-", command="explain", input=log)["no-compiler"])
    shell.run("/bin/sh", "-c", "g++ -c a.cpp")


@pytest.mark.parametrize(
    ("code", "line", "loaded"),
    [
        ("removed-api", 'a.cu(1): error: identifier "__shfl_down" is undefined', "cuda"),
        ("libstdcxx-too-old", "libstdc++.so.6: version `GLIBCXX_3.4.99' not found", "gcc"),
    ],
)
def test_a_module_of_another_age_is_loaded(site, code, line, loaded):
    """No such release is installed here, so the test ends where the module is in place."""
    site.modulefile("cuda/12.4")
    site.modulefile("gcc/99")
    site.paste(site.findings("-", command="explain", input=line)[code])
    assert site.env["LOADEDMODULES"].startswith(loaded)


def test_torchs_complaint_of_another_cuda_is_mended(site):
    site.venv()
    for version, root in (("12.4", toolkit(site.folder / "old", "12.4")), ("13.0", tools.CUDA)):
        site.modulefile(f"cuda/{version}", f"setenv CUDA_HOME {root}")
    site.module("load", "cuda/12.4")
    log = "The detected CUDA version (12.4) mismatches the version that was used to compile"
    site.paste(site.findings("-", command="explain", input=log)["cuda-major-mismatch"])
    assert site.env["CUDA_HOME"] == str(tools.CUDA) and site.findings() == {}


def test_the_standard_that_torch_needs_is_given(shell):
    real_torch(shell)
    write(shell.folder / "a.cpp", "#include <ATen/ATen.h>\n")
    flags = f"-std=c++17 -Wfatal-errors -I{tools.TORCH_SITE}/torch/include"
    write(shell.folder / "Makefile", f"all:\n\t$(CXX) {flags} -M a.cpp -o a.d\n")
    log = shell.run("make", status=2).stderr
    fix = printed_fix(shell.cudabuild("explain", "-", input=log).stdout, "cxx-standard")
    shell.paste(fix.removesuffix("...") + "sh -c make")


def test_condas_linker_is_moved_out_of_the_way(shell):
    said = 'echo "$0: /lib/libc.so.6: unknown type [0x13] section" >&2; exit 1'
    linker = write(shell.folder / "compiler_compat/ld", f"#!/bin/sh\n{said}\n", executable=True)
    link = ["gcc", "-B", linker.parent, "-shared", write(shell.folder / "a.c")]
    log = shell.run(*link, status=1).stderr
    shell.paste(shell.findings("-", command="explain", input=log)["conda-linker"])
    shell.run(*link)


@pytest.mark.namespaces
def test_a_full_temporary_folder_is_replaced(shell):
    (shell.folder / "tmp").mkdir()

    def build_after(line):
        mount = "mount -t tmpfs -o size=4k none tmp && export TMPDIR=$PWD/tmp"
        script = f"{mount} && {line} && g++ -E a.cpp -o $TMPDIR/a.i"
        return shell.run("unshare", "-rm", "bash", "-c", script, status=None)

    write(shell.folder / "a.cpp", "#include <string>\n")
    log = build_after("true").stderr
    fix = printed_fix(shell.cudabuild("explain", "-", input=log).stdout, "no-space")
    assert build_after(fix).returncode == 0


def test_a_build_that_ran_out_of_memory_is_run_one_compile_at_a_time(shell):
    """The script stands for a node on which two compiles do not fit."""
    real_toolkit(shell)
    write(shell.folder / "a.cpp", "#include <regex>\n")
    script = '[ "$MAX_JOBS" = 1 ] || ulimit -v 70000; /usr/bin/g++ -fsyntax-only a.cpp'
    write(shell.folder / "Makefile", f"all:\n\t{script.replace('$', '$$')}\n")
    assert "--jobs 1" in shell.mend("out-of-memory", "--jobs=2", "make")


@pytest.mark.parametrize(
    ("code", "line"),
    [
        ("out-of-memory", "g++: fatal error: Killed signal terminated program cc1plus"),
        ("cross-device-link", "OSError: [Errno 18] Invalid cross-device link"),
        ("nvhpc-split-layout", "Unable to find cublas_v2.h in either /a or /math_libs/include"),
    ],
)
def test_a_fix_that_puts_cudabuild_in_front_runs_the_command(shell, code, line):
    real_toolkit(shell)
    fix = printed_fix(shell.cudabuild("explain", "-", input=line).stdout, code)
    assert "release" in shell.paste(fix.removesuffix("...") + "nvcc -V").stdout


def test_a_compiler_that_is_no_gcc_is_replaced(shell):
    real_toolkit(shell)
    shell.env["CXX"] = str(tools.compiler(shell.folder, "nvc++ 24.5-1", "nvc++"))
    log = "nvc++-Error-Unknown switch: -fwrapv"
    fix = printed_fix(shell.cudabuild("explain", "-", input=log).stdout, "compiler-unfit")
    assert "Free Software" in shell.paste(fix.removesuffix("...") + "sh -c '$CXX --version'").stdout


def test_a_failure_behind_cudabuild_is_mended_with_the_users_options(shell):
    real_toolkit(shell)
    write(shell.folder / "a.cu", KERNEL)
    nvcc = ["nvcc", GENCODE(80), GENCODE(90), "-c", "a.cu"]
    fix = shell.mend("arch-too-old-for-code", "--arch=80,90", "--no-object-cache", *nvcc)
    assert fix.endswith(f"cudabuild --arch 90 --no-object-cache {' '.join(nvcc)}")


def test_naming_torch_lets_the_installer_replace_it(shell):
    index = empty_venv(shell)
    tools.torch_files(shell.site, "2.5.0+cu130", "13.0")
    make_uninstallable(shell.site)
    wheel(index, "trainer", "1", {}, requires="torch>=2.6")
    shell.with_toolkit()
    pip = [sys.executable, "-m", "pip", "--python", shell.folder / "venv"]
    shell.mend("torch-conflict", *pip, "install", "trainer")
    assert list(shell.site.glob("torch-2.6*"))


def test_a_failure_behind_cudabuild_never_advises_the_same_command(shell):
    real_toolkit(shell)
    lines = [
        "nvcc fatal   : Unknown option '--no-such'",
        "ld: cannot find -lcuda",
        "a.cpp:1:10: fatal error: cuda_fp4.h: No such file or directory",
        "a.cpp:1:10: fatal error: thrust/none.h: No such file or directory",
        "OSError: [Errno 18] Invalid cross-device link",
        "no such option: --global-option",
        "#error C++20 or later compatible compiler is required",
    ]
    for line in lines:
        (plain,) = shell.typed_findings("explain", log=line).values()
        assert plain.fix.steps[0].is_again, line
        (behind,) = shell.typed_findings("make", log=line).values()
        (job,) = shell.typed_findings("explain", log=f"cudabuild: 2 jobs\n{line}").values()
        assert behind.fix.is_advice and job.fix.is_advice, line


def test_an_unknown_modules_name_is_never_sent_to_an_index(shell):
    empty_venv(shell)
    log = shell.run("python", "-c", "import our_secret_kernels", status=1).stderr
    assert shell.typed_findings("explain", log=log)["missing-build-requirement"].fix.is_advice


def test_what_doctor_sees_gives_the_fix_of_a_failure_at_run_time(shell):
    shell.venv(torch=False)
    tools.torch_files(shell.site)
    cudnn(shell.site / "nvidia/cudnn", "9.10.2")
    stubs = write(shell.folder / "stubs/libcuda.so").parent
    shell.env["LD_LIBRARY_PATH"] = f"{cudnn(shell.folder / 'old')}/lib:{stubs}:/mine"
    for line in ("cuDNN version incompatibility", "Error 34: CUDA driver is a stub library"):
        shell.paste(shell.json("explain", "-", input=line)["findings"][0])
    assert shell.env["LD_LIBRARY_PATH"] == "/mine"


def test_the_header_that_only_nccls_source_has_is_fetched(shell):
    source = write(shell.folder / "upstream/src/include/nccl_net.h").parents[2]
    shell.mirrors["https://github.com/NVIDIA/nccl"] = shell.repository(source).removeprefix("git+")
    shell.run("git", "tag", "v2.12.12-1", cwd=source)
    write(shell.folder / "plugin/include/a.h", "#include <nccl_net.h>\n")
    script = "#!/bin/sh\n# --with-nccl\nexec gcc -E plugin/include/a.h\n"
    configure = write(shell.folder / "plugin/configure", script, executable=True)
    shell.with_toolkit().mend("nccl-net-missing", configure)
    shell.run(configure)


def test_the_last_builds_fix_is_printed_again_as_it_was(shell):
    real_toolkit(shell)
    write(shell.folder / "a.cu", KERNEL)
    said = shell.refusal("--arch=80,90", "nvcc", GENCODE(80), "-c", "a.cu", status=None)
    fix = printed_fix(said, "arch-too-old-for-code")
    assert fix.startswith(CUDABUILD)
    assert printed_fix(shell.cudabuild("explain").stdout, "arch-too-old-for-code").startswith(fix)


def test_every_remedy_is_used_and_exists():
    assert {s.remedy for s in signatures.load([]) if s.remedy} == set(remedies.REMEDIES)
