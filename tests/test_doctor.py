"""Each check fires on its fault. Each is silent on the same toolchain without that fault."""

import re
import shutil

import pytest
import tools
from conftest import CUDABUILD
from tools import compiler, cudnn, nccl, toolkit, torch_files, write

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
    return lambda shell: torch_files(shell.site, *facts)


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
    ("no-torch", "error", lambda shell: shutil.rmtree(shell.site / "torch"), "flash-attn"),
    ("no-torch", "warning", lambda shell: shutil.rmtree(shell.site / "torch"), ""),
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
    write(healthy.folder / "project/CMakeLists.txt", "cmake_minimum_required(VERSION 3.5)\n")
    assert healthy.findings(*package.split(), status=0) == {}
    variables = fault(healthy) or {}
    findings = healthy.findings(*package.split(), **variables)
    assert findings[code]["severity"] == severity and findings[code]["fix"]
    has_error = any(finding["severity"] == "error" for finding in findings.values())
    healthy.cudabuild("doctor", *package.split(), status=int(has_error), **variables)


@pytest.mark.parametrize(
    ("options", "code"),
    [("size=8m", "tmp-full"), ("size=2g,noexec", "tmp-noexec"), ("size=2g", None)],
)
def test_the_temporary_folder(healthy, options, code):
    (healthy.folder / "tmp").mkdir()
    script = f"mount -t tmpfs -o {options} none tmp && TMPDIR=$PWD/tmp {CUDABUILD} doctor"
    said = healthy.run("unshare", "-rm", "sh", "-c", script, status=None).stdout
    assert f"[{code}]" in said if code else "no findings" in said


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


def test_a_source_tree_is_scanned_for_what_the_toolkit_lacks(healthy):
    lines = ["// cusparseScsrgemm2", "#if CUDA_VERSION < 12000", "cusparseCsrmvEx();", "#endif"]
    lines += ["f(CUSPARSE_MM_ALG_DEFAULT);", "texture<float, 2> t;", "cudaThreadSynchronize();"]
    write(healthy.folder / "tree/a.cu", "\n".join(lines))
    write(healthy.folder / "tree/b.py", 'load("libcupti.so.11.8")\n')
    found = healthy.json("doctor", "tree")["findings"]
    assert [re.search(r"\w+\.\w+:\d+", f["message"])[0] for f in found] == [
        "a.cu:5",
        "a.cu:6",
        "b.py:1",
    ]
    assert "CUSPARSE_SPMM_ALG_DEFAULT" in found[0]["fix"]


def test_every_code_is_documented():
    root = tools.TESTS.parent
    sources = "".join(
        path.read_text()
        for path in (root / "cudabuild").rglob("*")
        if path.suffix in (".py", ".toml")
    )
    codes = set(re.findall(r'(?:Finding\(\s*|^code = )"([\w-]+)"', sources, re.MULTILINE))
    documented = set(re.findall(r"`([\w-]+)`", (root / "docs/findings.md").read_text()))
    assert len(codes) > 50 and codes <= documented
