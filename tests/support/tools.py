"""The real tools that tests/setup installs, and made-up trees around them."""

import glob
import os
import shutil
from pathlib import Path

TESTS = Path(__file__).parent.parent
TOOLS = Path(os.environ.get("TEST_TOOLS") or Path.home() / ".cache/cudabuild-tests").resolve()
CUDA = TOOLS / "cuda/nvidia/cu13"
NVCC = CUDA / "bin/nvcc"
TORCH_PYTHON = (TOOLS / "torch").resolve() / "bin/python"
_TORCH_SITES = glob.glob(f"{TORCH_PYTHON.parent.parent}/lib/python*/site-packages")
TORCH_SITE = Path(_TORCH_SITES[0] if _TORCH_SITES else "missing")
WHEELS = TORCH_SITE / "nvidia"
MODULE_COMMANDS = {
    "lmod": ("LMOD_CMD", Path("/usr/share/lmod/lmod/libexec/lmod")),
    "modules": ("MODULES_CMD", TOOLS / "environment-modules/usr/lib/modulecmd.tcl"),
}


def write(path, text="", executable=False):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    if executable:
        path.chmod(0o755)
    return path


def link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(target)


def copy(name, folder):
    return Path(shutil.copytree(TESTS / name, folder / Path(name).name))


def toolkit(root, version="13.0", include="include", lib="lib64", nvcc="bin/nvcc", newest_gcc=15):
    """A toolkit's layout, with the real nvcc in it."""
    major, minor = map(int, version.split("."))
    write(root / include / "cuda_runtime.h")
    write(root / include / "cuda.h", f"#define CUDA_VERSION {major * 1000 + minor * 10}\n")
    write(root / include / "crt/host_config.h", f"#if __GNUC__ > {newest_gcc}\n#error\n#endif\n")
    write(root / lib / f"libcudart.so.{major}")
    if nvcc:
        link(root / nvcc, NVCC)
    return root


def cudnn(root, version="9.1.0", include="include", lib="lib", suffix="", content=""):
    major, minor, patch = version.split(".")
    macros = {"MAJOR": major, "MINOR": minor, "PATCHLEVEL": patch}
    write(root / include / f"cudnn{suffix}.h")
    text = "".join(f"#define CUDNN_{name} {value}\n" for name, value in macros.items())
    write(root / include / f"cudnn_version{suffix}.h", text)
    write(root / lib / f"libcudnn.so.{version}", content)
    link(root / lib / f"libcudnn.so.{major}", f"libcudnn.so.{version}")
    link(root / lib / "libcudnn.so", f"libcudnn.so.{major}")
    return root


def nccl(root, version="2.21.5", content=""):
    parts = zip(("MAJOR", "MINOR", "PATCH"), version.split("."))
    write(root / "include/nccl.h", "".join(f"#define NCCL_{name} {n}\n" for name, n in parts))
    write(root / "lib/libnccl.so.2", content)
    return root


def cublas(root):
    write(root / "include/cublas_v2.h")
    write(root / "lib64/libcublas.so")
    return root


def torch_files(site, version="2.6.0+cu124", cuda="12.4", standard=17):
    """The files of another torch than the real one, for checks that never import it."""
    write(site / "torch/version.py", f"__version__ = '{version}'\ncuda = {cuda!r}\n")
    write(site / "torch/utils/cpp_extension.py", f"flags = ['-std=c++{standard}']\n")
    write(site / f"torch-{version}.dist-info/WHEEL", "Tag: cp311-cp311-manylinux_2_28_x86_64\n")


def compiler(folder, banner, name="g++"):
    """A compiler of a kind or age that is not installed here."""
    return write(folder / name, f"#!/bin/sh\necho '{banner}'\n", executable=True)
