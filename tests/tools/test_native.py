"""configure, make, CMake and just-in-time builds."""

import os
import shutil
import time

import pytest

from support import tools
from support.shell import gpu_code, run_paths
from support.tools import write


@pytest.fixture
def loaded(shell):
    shell.use_modules("lmod")
    gdrcopy = shell.folder / "gdrcopy"
    write(gdrcopy / "include/gdrapi.h"), write(gdrcopy / "lib/libgdrapi.so")
    shell.modulefile(
        "cuda/13.0",
        f"prepend-path PATH {tools.CUDA}/bin",
        f"prepend-path CPATH {tools.WHEELS}/cu13/include",
    )
    shell.modulefile("nccl/2", f"setenv EBROOTNCCL {tools.WHEELS}/nccl")
    shell.modulefile("gdrcopy/2", f"setenv EBROOTGDRCOPY {gdrcopy}")
    shell.module("load", "cuda", "nccl")
    shell.env["CUDABUILD_ARCH"] = "90"
    return shell


def test_autotools(loaded):
    tree = tools.copy("projects/autotools", loaded.folder)
    loaded.run("autoconf", cwd=tree)
    loaded.run("./configure", cwd=tree, status=1)
    failed = loaded.cudabuild("./configure", cwd=tree, status=1)
    assert failed.stderr.endswith("fix: module load gdrcopy/2\n")
    assert (
        "gdrapi.h"
        in loaded.findings(tree / "config.log", command="explain")["missing-header"]["message"]
    )
    done = loaded.cudabuild("--module=gdrcopy", "./configure", "--with-nccl=/mine", cwd=tree)
    assert "--with-gdrcopy=" in done.stderr and "--with-nccl" not in done.stderr
    loaded.cudabuild("make", cwd=tree)
    assert loaded.run("env", "-i", tree / "demo").stdout == "cudaSuccess\n"


@pytest.mark.parametrize("place", ["configure", "source"])
def test_a_project_that_needs_nccl_net_h_is_stopped(loaded, place):
    tree = tools.copy("projects/autotools", loaded.folder)
    checked = "nccl_net.h" if place == "configure" else ""
    write(tree / "configure.ac", (tree / "configure.ac").read_text().replace("gdrapi.h", checked))
    write(tree / "include/plugin.h", "#include <nccl_net.h>\n" * (place == "source"))
    loaded.run("autoconf", cwd=tree)
    assert "nccl-net-missing" in loaded.refusal("./configure", cwd=tree, status=1)
    write(tree / "nccl_net.h")
    loaded.cudabuild("./configure", cwd=tree, CPATH=".")


def test_make(loaded):
    tree = tools.copy("projects/make", loaded.folder)
    loaded.run("make", cwd=tree, status=2)
    loaded.cudabuild("make", "-C", tree)
    assert loaded.run("env", "-i", tree / "demo").stdout == "1\n"
    assert gpu_code(tree / "demo") == {"sm_90"}


def test_cmake_and_a_later_plain_build(loaded):
    tree = tools.copy("projects/cmake", loaded.folder)
    loaded.run("cmake", "-S", tree, "-B", "plain", status=1)
    loaded.cudabuild("cmake", "-S", tree, "-B", "build", "-DCMAKE_INSTALL_PREFIX=installed")
    shutil.rmtree(loaded.folder / "home/.cache")
    loaded.run("env", "-i", "PATH=/usr/bin:/bin", "make", "-C", "build", "install")
    demo = loaded.folder / "installed/bin/demo"
    assert loaded.run("env", "-i", demo).stdout == "42 13\n"
    assert gpu_code(demo) == {"sm_90"} and "/views/" not in str(run_paths(demo))


def test_cmake_finds_torch(loaded):
    loaded.venv()
    tree = tools.copy("projects/cmake", loaded.folder)
    loaded.cudabuild("cmake", "-S", tree, "-B", "build", "-GNinja", "-DWITH_TORCH=1")
    loaded.cudabuild("cmake", "--build", "build")
    assert gpu_code(loaded.folder / "build/demo") == {"sm_90"}


def test_scikit_build_core(loaded):
    loaded.venv()
    tree = tools.copy("projects/cmake", loaded.folder)
    write(
        tree / "CMakeLists.txt",
        (tree / "CMakeLists.txt").read_text().replace("find_package(Torch REQUIRED)", ""),
    )
    loaded.cudabuild("pip", "install", tree)
    assert loaded.run("env", "-i", loaded.site / "bin/demo").stdout == "42 13\n"
    assert loaded.record()["compiled"] == 2


def test_just_in_time(loaded):
    loaded.venv()
    tools.copy("packages/tiny", loaded.folder)
    script = "from torch.utils.cpp_extension import load\n"
    script += (
        "m = load('tiny', ['tiny/binding.cpp', 'tiny/kernel.cu'], "
        "extra_cuda_cflags=['-Wall'])\nprint(m.__file__)\n"
    )
    write(loaded.folder / "train.py", script)
    built = loaded.cudabuild("python", "train.py").stdout.strip()
    assert gpu_code(built) == {"sm_90"}
    other = loaded.json("env", CUDA_HOME=tools.toolkit(loaded.folder / "other"))["env"][
        "TORCH_EXTENSIONS_DIR"
    ]
    assert built.startswith(
        loaded.json("env")["env"]["TORCH_EXTENSIONS_DIR"]
    ) and not built.startswith(other)


def test_a_dead_jit_lock_is_removed_and_a_live_one_is_not(loaded):
    loaded.venv(torch=False)
    tools.torch_files(loaded.site, "2.9.0+cu130", "13.0")
    write(loaded.site / "torch/utils/cpp_extension.py", "baton = FileBaton(lock)\n")
    folder = loaded.folder / "extensions"
    dead, live = (write(folder / name / "lock") for name in ("dead", "live"))
    for lock in (dead, live):
        os.utime(lock, (time.time() - 60,) * 2)
    with live.open():
        loaded.cudabuild("python", "-c", "", TORCH_EXTENSIONS_DIR=folder)
    assert (dead.exists(), live.exists()) == (False, True)
