"""Will it load and run? Real libraries, made wrong on purpose."""

import pytest
import tools
from conftest import gpu_code
from tools import write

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
    for name in ("junk.so", "junk.whl", "missing.whl", "not-installed"):
        assert name in shell.refusal("verify", name)
