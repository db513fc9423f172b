"""Will it load and run? Real libraries, made wrong on purpose."""

from pathlib import Path

import pytest

from support import tools
from support.libraries import compile_library, make_wheel
from support.shell import UV, gpu_code, printed_fix
from support.tools import write

TORCH_LIB = tools.TORCH_SITE / "torch/lib"


@pytest.fixture
def verify(shell):
    shell.with_toolkit().venv()
    return lambda *words, **variables: shell.findings(*words, command="verify", **variables)


def library(shell, source, *options, name="a.so"):
    write(shell.folder / "a.cpp", source)
    shell.run("g++", "-shared", "-fPIC", "a.cpp", "-Wl,--no-as-needed", *options, "-o", name)
    return name


def install(shell, name, files):
    for path, content in files.items():
        write(shell.site / path).write_bytes(content)
    write(shell.site / f"{name}-1.0.dist-info/RECORD", "".join(f"{path},,\n" for path in files))
    write(shell.site / f"{name}-1.0.dist-info/WHEEL", "Tag: cp311-cp311-linux_x86_64\n")


def test_architectures(shell, verify):
    write(shell.folder / "a.cu", "__global__ void kernel() {}\n")
    codes = [
        "-gencode=arch=compute_80,code=sm_80",
        "-gencode=arch=compute_90a,code=[sm_90a,compute_90a]",
    ]
    codes.append("-gencode=arch=compute_100f,code=sm_100f")
    shell.run(
        tools.NVCC,
        "-shared",
        "-Xcompiler=-fPIC",
        f"-L{tools.CUDA}/lib",
        *codes,
        "a.cu",
        "-o",
        "a.so",
    )
    assert gpu_code(shell.folder / "a.so") == {"sm_80", "sm_90a", "compute_90a", "sm_100f"}
    assert verify("a.so", "--arch=86,90,103", status=0) == {}
    assert (
        "none that runs on 7.5, 12.0"
        in verify("a.so", "--arch=75,120", status=1)["arch-not-covered"]["message"]
    )


def test_torchs_symbols(shell, verify):
    source = "namespace at { int %s(); } int f() { return at::%s(); }"
    for name, expected in (
        ("get_num_threads", []),
        ("of_another_torch", ["built-for-other-torch"]),
    ):
        made = library(shell, source % (name, name), f"-L{TORCH_LIB}", "-lc10", "-ltorch_cpu")
        assert list(verify(made)) == expected
    install(shell, "foreign", {"foreign.so": (shell.folder / "a.so").read_bytes()})
    assert verify()["built-for-other-torch"]["fix"].endswith("foreign==1.0")


@pytest.mark.parametrize(
    ("soname", "codes"),
    [
        ("libgone.so.1", ["missing-library"]),
        ("libcudart.so.11.0", ["built-for-other-cuda"]),
        ("libcuda.so.1", []),
        ("libcudnn.so.9", []),
    ],
)
def test_needed_libraries_with_torch_loaded_first(shell, verify, soname, codes):
    library(shell, "", f"-Wl,-soname,{soname}", name="libx.so")
    assert list(verify(library(shell, "", "libx.so", f"-L{TORCH_LIB}", "-lc10"))) == codes


def test_a_need_for_a_newer_cublas_than_torchs(shell, verify):
    options = [f"-L{TORCH_LIB}", "-lc10", tools.WHEELS / "cu13/lib/libcublasLt.so.13", "-Wl,-z,now"]
    source = 'extern "C" int {0}(); int f() {{ return {0}(); }}'
    assert verify(library(shell, source.format("cublasLtGetVersion"), *options)) == {}
    found = verify(library(shell, source.format("cublasLtOfTheFuture"), *options))
    assert "nvidia-cublas==13.*" in found["library-too-old"]["fix"]


def test_a_library_that_another_wheel_has_is_only_a_warning(shell, verify):
    library(shell, "", "-Wl,-soname,libother.so", name="libx.so")
    made = library(shell, "", "libx.so")
    assert verify(made)["missing-library"]["severity"] == "error"
    install(shell, "other", {"other/libother.so": b""})
    assert verify(made)["missing-library"]["severity"] == "warning"


def test_libstdcxx(shell, verify):
    write(shell.folder / "versions", "GLIBCXX_3.4.99 { *; };")
    library(
        shell,
        "int f() { return 1; }",
        "-nostdlib",
        "-Wl,-soname,libstdc++.so.6,--version-script=versions",
        name="libx.so",
    )
    assert "libstdcxx-too-old" in verify(
        library(shell, "int f(); int g() { return f(); }", "-nostdlib", "libx.so")
    )


@pytest.mark.parametrize(
    ("path", "is_bad"),
    [("/cuda/lib64/stubs", True), ("/tmp/pip-req-build-x/lib", True), ("/opt/lib", False)],
)
def test_run_paths(shell, verify, path, is_bad):
    assert ("bad-run-path" in verify(library(shell, "", f"-Wl,-rpath,{path}"))) is is_bad


def test_deepspeed_without_its_op_or_with_the_stand_in(shell, verify):
    install(shell, "deepspeed", {"deepspeed/__init__.py": b""})
    assert verify("deepspeed") == {}
    assert "not-compiled" in verify("deepspeed", DS_BUILD_FUSED_ADAM=1)
    stand_in = (shell.folder / library(shell, "")).read_bytes()
    install(shell, "deepspeed", {"deepspeed/ops/adam/fused_adam_op.so": stand_in})
    assert verify("deepspeed")["no-gpu-code"]["severity"] == "error"


def test_the_import_is_tried_and_a_need_for_a_gpu_is_told(shell, verify):
    install(shell, "a", {"a.py": b"import ctypes; ctypes.CDLL('libcuda.so.1')"})
    install(shell, "b", {"b.py": b"raise RuntimeError('broken')"})
    assert verify("a", status=0)["import-needs-gpu"]["severity"] == "warning"
    assert "RuntimeError: broken" in verify("b", status=1)["import-fails"]["message"]


def test_bad_targets(shell, verify):
    for name in ("junk.so", "junk.whl"):
        write(shell.folder / name, "junk")
    for name in ("junk.so", "junk.whl", "missing.whl"):
        assert name in shell.refusal("verify", name)
    assert "did you mean torch?" in shell.refusal("verify", "torhc")
    assert "did you mean" not in shell.refusal("verify", "deepspeed")
    assert "did you mean" not in shell.refusal("verify", "trident")


def test_a_part_of_anothers_wheel_may_lack_a_library(shell, verify):
    gone = compile_library(shell.folder / "x.so", "", "-Wl,-soname,libgone.so.2")
    extra = compile_library(shell.folder / "extra.so", "void PyInit_extra() {}", gone).read_bytes()
    core = compile_library(shell.folder / "core.so", "void PyInit_core() {}").read_bytes()
    install(shell, "a", {"a/extra.so": extra, "a/core.so": core})
    assert "if you use that part" in verify(status=0)["missing-library"]["fix"]
    install(shell, "a", {"a/extra.so": extra, "a/core.abi3.so": b"version https://git-lfs"})
    found = verify("--no-import", "a", status=1)
    assert found["missing-library"]["severity"] == found["not-compiled"]["severity"] == "error"


def test_what_dlopen_refuses_although_every_file_is_there(shell, verify):
    def with_tls(name, size, model):
        source = f"static __thread char b[{size}]; char *f(void) {{ return b; }}"
        return compile_library(shell.folder / name, source, f"-ftls-model={model}")

    fine = with_tls("small.so", 64, "initial-exec"), with_tls("dynamic.so", 9000, "global-dynamic")
    large = with_tls("large.so", 9000, "initial-exec")
    assert "static TLS" in dlopen_error(shell, large)
    assert [dlopen_error(shell, path) for path in fine] == ["", ""]
    shell.paste(verify(large, status=1)["import-fails"])

    closed = compile_library(shell.folder / "libclosed.so", "", "-Wl,-z,nodlopen")
    user = compile_library(shell.folder / "user.so", "", closed)
    assert "cannot be dlopen" in dlopen_error(shell, user)
    assert "-z nodlopen" in verify(user, status=1)["import-fails"]["message"]

    real = compile_library(shell.folder / "real/libb.so", "")
    user = compile_library(shell.folder / "user.so", "", f"-L{real.parent}", "-lb")
    script = write(shell.folder / "text/libb.so", "INPUT(libb.so.1)\n")
    shell.env["LD_LIBRARY_PATH"] = f"{script.parent}:{real.parent}"
    assert "file too short" in dlopen_error(shell, user)
    shell.paste(verify(user, status=1)["missing-library"])
    assert dlopen_error(shell, user) == dlopen_error(shell, large) == ""
    assert verify(user, large, *fine) == {}


@pytest.mark.parametrize(
    ("soname", "version", "code"),
    [
        ("libm.so.6", "GLIBC_2.99", "glibc-too-old"),
        ("libgomp.so.1", "GOMP_99.0", "library-too-old"),
        ("libgcc_s.so.1", "GCC_99.0", "library-too-old"),
    ],
)
def test_every_librarys_symbol_versions(shell, verify, soname, version, code):
    script = f"{version} {{ *; }};"
    newer = compile_library(
        shell.folder / "x/new.so", "void f() {}", f"-Wl,-soname,{soname}", versions=script
    )
    made = compile_library(shell.folder / "a.so", "void f(); void g() { f(); }", newer)
    assert f"version `{version}' not found" in dlopen_error(shell, made)
    assert version in verify(made, status=1)[code]["message"]


def dlopen_error(shell, path):
    return shell.run("python", "-c", f"import ctypes; ctypes.CDLL('{path}')", status=None).stderr


@pytest.mark.parametrize("suffix", [".abi3.so", ".cpython-311-x86_64-linux-gnu.so", ".so"])
def test_an_extension_binds_at_once_whatever_its_name(shell, verify, suffix):
    source = "void PyInit_x() {} void absent(), Py_IncRef(); void f() { absent(); Py_IncRef(); }"
    made = compile_library(shell.folder / f"x{suffix}", source)
    assert "undefined symbol: absent" in dlopen_error(shell, made)
    assert "needs absent," in verify(made, status=1)["undefined-symbol"]["message"]


def test_verify_follows_the_loader_into_its_corners(shell, verify):
    def agree(path, **variables):
        load = ["python", "-c", "import ctypes, sys; ctypes.CDLL(sys.argv[1])", path]
        loads = shell.run(*load, status=None, **variables).returncode == 0
        assert (verify(path, **variables) == {}) == loads
        return loads

    def overwrite(path, offset, data):
        with path.open("r+b") as file:
            file.seek(offset)
            file.write(data)

    needed = compile_library(shell.folder / "lib/libb.so", "int f(void) { return 1; }")
    source = "int f(void); int g(void) { return f(); }"
    user = compile_library(shell.folder / "x.so", source, f"-L{needed.parent}", "-lb")
    assert not agree(user) and agree(user, LD_LIBRARY_PATH=f"/none;{needed.parent}")
    tools.link(shell.folder / "tuned/glibc-hwcaps/x86-64-v2/libb.so", needed)
    assert agree(user, LD_LIBRARY_PATH=shell.folder / "tuned")
    overwrite(needed, 40, bytes(8))  # e_shoff, e_shnum and e_shstrndx, as sstrip leaves them
    overwrite(needed, 60, bytes(4))
    assert agree(user, LD_LIBRARY_PATH=needed.parent)
    overwrite(user, 18, b"\xb7\0")  # e_machine: AArch64
    assert not agree(user, LD_LIBRARY_PATH=needed.parent)


def test_origin_is_the_folder_by_which_a_library_is_opened(shell, verify):
    helper = compile_library(shell.site / "helper/libhelper.so", "", "-Wl,-soname,libhelper.so")
    made = compile_library(shell.folder / "cache/x.so", "", helper, "-Wl,-rpath,$ORIGIN/../helper")
    tools.link(shell.site / "linked/x.so", made)
    assert dlopen_error(shell, shell.site / "linked/x.so") == ""
    assert verify(shell.site / "linked/x.so") == {}
    assert "libhelper.so" in dlopen_error(shell, made) and "missing-library" in verify(made)


def wheel_for_another_torch(shell, **options):
    source = "namespace at { int of_another_torch(); } int f() { return at::of_another_torch(); }"
    made = shell.folder / library(shell, source, f"-L{TORCH_LIB}", "-lc10", "-ltorch_cpu")
    return make_wheel(shell.folder / "wheels", "private", "1.0", {"private.so": made}, **options)


@pytest.mark.parametrize("how", ["file", "name", "published", "target"])
def test_a_wheel_for_another_torch_fails_the_install(shell, verify, how):
    published = {"tag": "py3-none-manylinux_2_17_x86_64", "requires": ["torch"]}
    wheel = wheel_for_another_torch(shell, **(published if how == "published" else {}))
    words = [wheel] if how == "file" else ["-f", "wheels", "private"]
    if how == "target":
        words.append("--target=elsewhere")
    said = shell.cudabuild("pip", "install", "--no-index", *words, status=1).stderr
    assert "from its source" in printed_fix(said, "built-for-other-torch")
    assert "rebuilding" not in said


def test_no_fix_or_rebuild_sends_a_private_name_to_an_index(shell, verify):
    shell.run("pip", "install", "--no-index", wheel_for_another_torch(shell))
    assert "pip" not in verify()["built-for-other-torch"]["fix"]
    shell.run("pip", "install", "--no-index", "--force-reinstall", "-f", "wheels", "private")
    shell.paste(verify()["built-for-other-torch"], status=127)  # advice, which runs nothing
    app = make_wheel(shell.folder / "app", "app", "1.0", {"app.py": ""}, ["private"])
    shell.cudabuild("pip", "install", app, status=1)
    assert len(shell.record()["timings"]["steps"]) == 1


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_a_stale_package_is_rebuilt_from_where_it_came(shell, verify, installer):
    shell.sdist("quick")
    install = [UV, "pip"] if installer == "uv" else ["pip"]
    install += ["install", "--no-index", "-f", "wheelhouse", "quick"]
    shell.env["PATH"] += f":{Path(UV).parent}"

    def make_stale():
        stamp = shell.site / "quick-1.0.dist-info/cudabuild.json"
        text = stamp.read_text().replace('"torch": "', '"torch": "0.')
        stamp.unlink()  # it is a hard link into uv's cache, which equal wheels share
        stamp.write_text(text)

    shell.cudabuild("--arch=80", *install)
    make_stale()
    fix = verify("--arch=80")["built-for-other-torch"]["fix"]
    assert "--no-index" in fix
    shell.paste(fix, cwd="/")
    shell.paste(verify("--arch=90")["arch-not-covered"])
    assert verify("--arch=90") == {}
    make_stale()
    said = shell.cudabuild("--arch=80,90", *install).stderr
    assert "rebuilding quick" in said and "no-gpu-code" not in said


@pytest.mark.parametrize("verb", [["build_ext", "--inplace"], ["install"], ["develop"]])
def test_setup_py_is_verified(shell, verify, verb):
    tree = shell.folder / "tree"
    write(tree / "x.c", "void absent(void); void PyInit_x(void) { absent(); }")
    setup = "from setuptools import Extension, setup\nif False:\n    import torch\n"
    write(tree / "setup.py", setup + "setup(name='x', ext_modules=[Extension('x', ['x.c'])])")
    said = shell.cudabuild("python", "setup.py", *verb, status=1, cwd=tree).stderr
    assert "[undefined-symbol]" in said
    write(tree / "x.c", "void PyInit_x(void) {}")
    shell.cudabuild("python", "setup.py", *verb, cwd=tree)
