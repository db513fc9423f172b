"""Each check fires on its fault, is silent without it, and prints a fix that makes it go."""

import json
import re
import shutil

import pytest

from support import tools
from support.shell import CUDABUILD, UV, printed_fix
from support.stand_ins import make_uninstallable, offer_conda, offer_wheels, wheel
from support.tools import compiler, cudnn, nccl, toolkit, torch_files, write

TE = "transformer-engine"


@pytest.fixture
def healthy(shell):
    shell.venv(torch=False)
    torch_files(shell.site, "2.6.0+cu124", "12.4")
    shell.env["CUDA_HOME"] = str(toolkit(shell.folder / "cuda", "12.4"))
    shell.env["CUDNN_ROOT"] = str(cudnn(shell.folder / "cudnn", content="libcublasLt.so.12"))
    shell.env["NCCL_ROOT"] = str(nccl(shell.folder / "nccl", content="2.21.5+cuda12.4"))
    return shell


def other_cuda(version, **options):
    return lambda shell: {"CUDA_HOME": toolkit(shell.folder / "other", version, **options)}


def other_torch(*facts):
    def replace(shell):
        shutil.rmtree(next(shell.site.glob("torch-*.dist-info")))
        torch_files(shell.site, *facts)

    return replace


def no_torch(shell):
    for path in shell.site.glob("torch*"):
        shutil.rmtree(path)


def on_path(name, banner):
    return lambda shell: compiler(shell.folder / "venv/bin", banner, name) and None


def cmake_project(shell):
    write(shell.folder / "project/CMakeLists.txt", "cmake_minimum_required(VERSION 99.1)\n")


def split_versions(shell):
    header = shell.folder / "cudnn/include/cudnn_version.h"
    write(header, header.read_text().replace("MINOR 1", "MINOR 5"))


def shadow(shell):
    cudnn(shell.site / "nvidia/cudnn", "9.10.2")
    return {"LD_LIBRARY_PATH": shell.folder / "cudnn/lib"}


def old_nvjitlink(shell):
    old = toolkit(shell.folder / "old", "12.1")
    for path in (old / "lib64", shell.site / "nvidia/nvjitlink/lib"):
        write(path / "libnvJitLink.so.12")
    write(shell.site / "nvidia/nvjitlink/include/nvJitLink.h")
    return {"LD_LIBRARY_PATH": old / "lib64"}


def old_abi(shell):
    write(shell.site / "torch/share/cmake/Torch/TorchConfig.cmake", "-D_GLIBCXX_USE_CXX11_ABI=0")
    return {"CXXFLAGS": "-D_GLIBCXX_USE_CXX11_ABI=1"}


def old_nvcc_for_cxx20(shell):
    torch_files(shell.site, "2.6.0", "11.8", standard=20)
    return other_cuda("11.8")(shell)


def python_elsewhere(shell, with_headers):
    """The same Python under another prefix, with conda's linker and perhaps no headers."""
    base, home = tools.TORCH_PYTHON.resolve().parent.parent, shell.folder / "python-home"
    for name in ("lib", "include")[: 1 + with_headers]:
        tools.link(home / name, base / name)
    compiler(home / "compiler_compat", "GNU ld (GNU Binutils) 2.30", "ld")
    return {"PYTHONHOME": home, "PYTHONPATH": shell.site}


FAULTS = [
    ("cuda-major-mismatch", "error", other_cuda("13.0"), ""),
    ("cuda-minor-mismatch", "warning", other_cuda("12.6"), ""),
    ("cuda-minor-mismatch", "error", other_cuda("12.6"), "apex"),
    ("cuda-too-old", "error", other_cuda("11.8"), TE),
    ("cpu-torch", "error", other_torch("2.6.0+cpu", None), "flash-attn"),
    ("no-torch", "error", no_torch, "flash-attn"),
    ("no-torch", "warning", no_torch, ""),
    ("no-toolkit", "error", lambda shell: {"CUDA_HOME": ""}, ""),
    ("cxx-abi", "error", old_abi, ""),
    ("cxx-standard", "error", old_nvcc_for_cxx20, ""),
    (
        "compiler-too-new",
        "error",
        lambda s: {"CXX": "g++", **other_cuda("12.4", newest_gcc=11)(s)},
        "",
    ),
    ("compiler-too-old", "error", lambda s: {"CXX": compiler(s.folder, "g++ (GCC) 4.8.5")}, ""),
    ("compiler-mix", "warning", lambda shell: {"CC": "gcc-11", "CXX": "g++"}, ""),
    (
        "compiler-unfit",
        "warning",
        lambda s: {"CUDABUILD_HOST_COMPILER": compiler(s.folder, "nvc++ 24.5-1", "nvc++")},
        "",
    ),
    ("no-compiler", "error", lambda shell: {"PATH": shell.folder / "venv/bin"}, ""),
    ("conda-linker", "warning", lambda shell: python_elsewhere(shell, True), ""),
    ("no-python-headers", "error", lambda shell: python_elsewhere(shell, False), ""),
    ("tool-too-old", "error", on_path("ninja", "1.2.0"), ""),
    ("tool-too-old", "error", cmake_project, "project"),
    (
        "tool-missing",
        "error",
        lambda s: cmake_project(s) or {"PATH": s.folder / "venv/bin"},
        "project",
    ),
    ("component-missing", "error", lambda shell: {"CUDNN_ROOT": ""}, TE),
    (
        "library-other-cuda",
        "error",
        lambda s: {"NCCL_ROOT": nccl(s.folder / "n", content="+cuda11.8")},
        TE,
    ),
    (
        "library-other-cuda",
        "warning",
        lambda s: {"CUDNN_ROOT": cudnn(s.folder / "cudnn-cuda11")},
        TE,
    ),
    ("library-version-split", "error", split_versions, TE),
    ("library-shadowed", "warning", shadow, ""),
    ("library-shadowed", "warning", old_nvjitlink, ""),
    ("driver-too-old", "warning", on_path("nvidia-smi", "8.0, 470.57.02"), ""),
    ("arch-unsupported", "error", lambda shell: {"CUDABUILD_ARCH": "35,80"}, ""),
    ("arch-not-in-package", "error", lambda shell: {"CUDABUILD_ARCH": "75"}, "flash-attn"),
    (
        "stubs-on-path",
        "warning",
        lambda s: {"LD_LIBRARY_PATH": write(s.folder / "stubs/libcuda.so").parent},
        "",
    ),
    ("low-memory", "error", lambda shell: {"SLURM_MEM_PER_NODE": 1000}, "flash-attn"),
]


@pytest.mark.parametrize(
    ("code", "severity", "fault", "package"), FAULTS, ids=[f[0] for f in FAULTS]
)
def test_a_check_is_silent_until_its_fault_is_there(healthy, code, severity, fault, package):
    offer_wheels(healthy)
    offer_conda(healthy)
    write(healthy.folder / "project/CMakeLists.txt", "cmake_minimum_required(VERSION 3.5)\n")
    assert healthy.findings(*package.split(), status=0) == {}
    cause(healthy, fault)
    done = healthy.cudabuild("doctor", "--format=json", *package.split(), status=None)
    findings = {finding["code"]: finding for finding in json.loads(done.stdout)["findings"]}
    assert findings[code]["severity"] == severity
    assert done.returncode == any(finding["severity"] == "error" for finding in findings.values())
    if code == "low-memory":  # only a scheduler can give more: see test_slurm.py
        assert healthy.typed_findings("doctor", package)[code].fix.is_advice
    else:
        healthy.mend(code, "doctor", *package.split())


def cause(shell, fault):
    shell.env |= {name: str(value) for name, value in (fault(shell) or {}).items()}
    make_uninstallable(shell.site)


def fault_of(code):
    return next(fault for other, _, fault, _ in FAULTS if other == code)


@pytest.mark.parametrize("into", ["tcsh", "fish", "zsh"])
@pytest.mark.parametrize("code", ["compiler-too-old", "stubs-on-path", "no-python-headers"])
def test_a_fix_is_for_the_users_shell(healthy, code, into):
    offer_conda(healthy)
    healthy.env |= {"CC": "gcc", "CPATH": "/it's mine!"}
    cause(healthy, fault_of(code))
    healthy.mend(code, "doctor", into=into)
    assert healthy.env["CPATH"].endswith("/it's mine!")


@pytest.mark.parametrize("installer", ["-m pip install", "uv pip install", "-m pip --python"])
def test_a_fix_installs_with_what_the_target_has(healthy, installer):
    offer_wheels(healthy)
    if installer == "-m pip install":
        for path in tools.TORCH_SITE.glob("pip*"):
            tools.link(healthy.site / path.name, path)
    if installer == "uv pip install":
        tools.link(healthy.folder / "venv/bin/uv", UV)
    cause(healthy, fault_of("cuda-major-mismatch"))
    assert installer in healthy.mend("cuda-major-mismatch", "doctor")


def test_conda_is_named_only_where_there_is_one(healthy):
    del healthy.env["CUDNN_ROOT"]
    assert healthy.typed_findings("doctor", TE)["component-missing"].fix.is_advice
    offer_conda(healthy)
    (healthy.folder / "venv/conda-meta").mkdir()
    fix = healthy.mend("component-missing", "doctor", TE)
    assert f" install -p {healthy.folder}/venv " in fix and CUDABUILD not in fix


def test_a_gcc_from_conda_is_the_last_resort(healthy):
    cause(healthy, other_cuda("12.4", newest_gcc=10))
    assert healthy.typed_findings("doctor")["compiler-too-new"].fix.is_advice
    offer_conda(healthy)
    healthy.mend("compiler-too-new", "doctor")


def test_a_tool_that_an_older_one_would_hide_is_put_first(healthy):
    offer_wheels(healthy)
    cmake_project(healthy)
    healthy.env["PATH"] = f"/usr/bin:{healthy.env['PATH']}"
    healthy.mend("tool-too-old", "doctor", "project")


def test_a_sites_own_tool_is_not_looked_for_on_an_index(healthy):
    recipe = 'name = "ours"\ntools = { our-generator = "2" }\n'
    write(healthy.folder / "home/.config/cudabuild/recipes/ours.toml", recipe)
    assert healthy.typed_findings("doctor", "ours")["tool-missing"].fix.is_advice


def test_the_users_other_flags_outlive_the_fix_of_one(healthy):
    cause(healthy, old_abi)
    healthy.env["CXXFLAGS"] += " -O1"
    healthy.mend("cxx-abi", "doctor")
    assert healthy.env["CXXFLAGS"] == "-D_GLIBCXX_USE_CXX11_ABI=0 -O1"


def test_a_variable_on_cudabuilds_own_line_is_mended_there(healthy):
    fix = healthy.mend("unusable-variable", "--dry-run", "CC=none", "A=1", "make")
    assert fix.endswith("cudabuild --dry-run A=1 make")


def test_the_right_source_replaces_only_the_wrong_name(healthy):
    install = ["--jobs=3", "--dry-run", "python", "-m", "pip", "install", "--no-deps"]
    healthy.mirrors["https://github.com"] = healthy.folder.as_uri()
    fix = healthy.mend("wrong-package", *install, "apex", "einops")
    assert re.search(r"--jobs 3 .* --no-deps \S*git\+\S+ einops$", fix)
    write(healthy.folder / "r.txt", "apex\n")
    assert healthy.typed_findings(*install, "-r", "r.txt")["wrong-package"].fix.is_advice


def test_torchs_index_is_asked_for_torch_alone(healthy):
    """The request resolves to a torch for CUDA 13, and the toolkit is 12.4."""
    index = offer_wheels(healthy)
    wheel(index, "private", "1", {"private.py": ""})
    no_torch(healthy)
    fix = healthy.mend("cuda-major-mismatch", UV, "pip", "install", "torch", "private")
    assert "private" not in fix and (healthy.site / "private.py").exists()


@pytest.mark.parametrize(
    ("options", "code"),
    [("size=8m", "tmp-full"), ("size=2g,noexec", "tmp-noexec"), ("size=2g", None)],
)
@pytest.mark.namespaces
def test_the_temporary_folder(healthy, options, code):
    (healthy.folder / "tmp").mkdir()

    def doctor_after(line):
        mount = f"mount -t tmpfs -o {options} none tmp && export TMPDIR=$PWD/tmp"
        script = f"{mount} && {line} && {CUDABUILD} doctor"
        return healthy.run("unshare", "-rm", "bash", "-c", script, status=None).stdout

    fix = printed_fix(doctor_after("true"), code) if code else "true"
    assert "no findings" in doctor_after(fix)


def test_a_fitting_gcc_takes_the_place_of_one_that_cannot_work(healthy):
    nvhpc = healthy.json("doctor", CXX=compiler(healthy.folder, "nvc++ 24.5-1", "nvc++"))
    assert (nvhpc["compilers"]["cxx"]["family"], nvhpc["findings"]) == ("gcc", [])
    older = healthy.json("doctor", **other_cuda("12.4", newest_gcc=11)(healthy))
    assert (
        older["compilers"]["cxx"]["path"].endswith("g++-11") and "does not fit" in older["notes"][0]
    )


def test_an_error_stops_a_build_unless_it_is_ignored(healthy):
    write(
        healthy.folder / "setup.py",
        "if False:\n  from torch.utils.cpp_extension import CUDAExtension\nopen('ran', 'w')\n",
    )
    command, wrong = ["python", "setup.py"], other_cuda("13.0")(healthy)
    healthy.refusal(*command, status=1, **wrong)
    assert not (healthy.folder / "ran").exists()
    for code in ("cuda-major-mismatch", "all"):
        assert (
            "warning [cuda-major-mismatch]"
            in healthy.cudabuild("--ignore", code, *command, **wrong).stderr
        )


def test_the_real_toolchain_is_healthy_and_a_made_up_library_fails_the_probe(shell):
    shell.with_toolkit().venv()
    assert shell.findings("--probe", TE, status=0) == {}
    shell.venv("bare", torch=False)
    broken = cudnn(shell.folder / "cudnn", content="no library")
    assert "cuDNN" in shell.findings("--probe", CUDNN_ROOT=broken)["probe-failed"]["message"]
    shell.use_modules("lmod")
    shell.modulefile("cudnn/9", f"setenv EBROOTCUDNN {tools.WHEELS}/cudnn")
    shell.env["CUDNN_ROOT"] = str(broken)
    shell.mend("probe-failed", "doctor", "--probe")


def test_a_source_tree_is_scanned_for_what_the_toolkit_lacks(healthy):
    lines = ["// cusparseScsrgemm2", "#if CUDA_VERSION < 12000", "cusparseCsrmvEx();", "#endif"]
    lines += ["f(CUSPARSE_MM_ALG_DEFAULT);", "texture<float, 2> t;", "cudaThreadSynchronize();"]
    write(healthy.folder / "tree/a.cu", "\n".join(lines))
    write(healthy.folder / "tree/b.py", 'load("libcupti.so.11.8")\n')
    found = healthy.json("doctor", "--no-repair", "tree")["findings"]
    assert [re.search(r"\w+\.\w+:\d+", f["message"])[0] for f in found] == [
        "a.cu:5",
        "a.cu:6",
        "b.py:1",
    ]
    assert "CUSPARSE_SPMM_ALG_DEFAULT" in found[0]["fix"]
