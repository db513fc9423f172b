"""Our choices reach objects that are already there, and an unchanged command rebuilds nothing."""

import os
import shutil

import pytest

from support import tools
from support.shell import gpu_code, run_paths
from support.tools import write

BOTH = " ".join(f"-gencode=arch=compute_{n},code=sm_{n}" for n in (80, 90))
OTHER_COMPILER = "g++-11"
NINJA = """rule cc
  command = $$CC $in -o $out
build app: cc main.c
"""
MAIN = '#include <nccl.h>\n#include <stdio.h>\nint main() { printf("%d", NCCL_MINOR); }\n'


@pytest.fixture
def tree(shell):
    shell.with_toolkit()
    shell.env["PATH"] += f":{tools.CUDA}/bin"
    shell.env["NCCL_ROOT"] = str(tools.nccl(shell.folder / "first", "2.1.0"))
    shell.other = {"NCCL_ROOT": tools.nccl(shell.folder / "second", "2.2.0")}
    write(shell.folder / "main.c", MAIN)
    write(
        shell.folder / "k.cu",
        "#ifndef NAME\n#define NAME plain\n#endif\n__global__ void NAME() {}\n",
    )
    return shell


def test_make_follows_architectures_and_nvccs_variables(tree):
    write(tree.folder / "Makefile", f"k.o: k.cu\n\tnvcc {BOTH} -c k.cu\n")
    made = tree.folder / "k.o"
    tree.cudabuild("--arch", "80", "make")
    assert gpu_code(made) == {"sm_80"}
    shutil.rmtree(tree.folder / "home/.local")
    said = tree.cudabuild("--arch", "90", "make").stderr
    assert gpu_code(made) == {"sm_90"}
    if os.listxattr(made):  # without them, only the object's early time has outlived the purge
        assert said.count(f"rebuilding 1 file in {tree.folder}, for a change of arch") == 1
    assert "up to date" in tree.cudabuild("--arch", "90", "make").stdout
    script = "NVCC_APPEND_FLAGS=-DNAME=flagged make"
    tree.cudabuild("--arch", "90", "sh", "-c", script)
    assert b"flagged" in made.read_bytes()
    assert "up to date" in tree.cudabuild("--arch", "90", "sh", "-c", script).stdout
    tree.run("make")
    assert gpu_code(made) == {"sm_80", "sm_90"} and b"flagged" not in made.read_bytes()


@pytest.mark.parametrize("tool", ["make", "ninja"])
def test_a_swapped_library_is_followed_with_no_parent_and_after_a_purge(tree, tool):
    rules = "app: main.o\n\t$(CC) main.o -o app\nmain.o: main.c\n"
    rules += "\t$(CC) -MD -MF main.d -MT $@ -c main.c -o $@.tmp && mv $@.tmp $@\n"
    write(tree.folder / "Makefile", rules + "-include main.d\n")
    write(tree.folder / "build.ninja", NINJA)
    written = (tree.folder / "main.c").stat().st_mtime_ns
    first, second = tree.json("env")["env"], tree.json("env", **tree.other)["env"]
    for variables, minor in ((first, "1"), (second, "2"), (first, "1")):
        tree.run(tool, **variables)
        assert tree.run("./app").stdout == minor
        again = tree.run(tool, **variables)
        assert again.stderr == "" and ("up to date" in again.stdout or "no work" in again.stdout)
    shutil.rmtree(first["CUDA_HOME"])
    tree.run(tool, **second)
    assert tree.run("./app").stdout == "2"
    assert (tree.folder / "main.c").stat().st_mtime_ns == written


def test_cmake_follows_architectures_and_stops_for_another_compiler(tree):
    library = tools.WHEELS / "nccl"
    tree.env["NCCL_ROOT"] = str(library)
    write(
        tree.folder / "k.cu",
        "#include <nccl.h>\n__global__ void k() {}\n"
        "int main() { int v; return ncclGetVersion(&v); }\n",
    )
    write(
        tree.folder / "CMakeLists.txt",
        "cmake_minimum_required(VERSION 3.20)\nproject(p CUDA)\nfind_library(NCCL nccl)\n"
        "add_executable(app k.cu)\ntarget_link_libraries(app ${NCCL})\ninstall(TARGETS app)\n",
    )
    tree.cudabuild("--arch", "80", "cmake", "-B", "b", "-GNinja", "-DCMAKE_INSTALL_PREFIX=to")
    said = tree.cudabuild("--arch", "90", "cmake", "--build", "b", "-t", "install").stderr
    assert "changed CMAKE_CUDA_ARCHITECTURES" in said
    assert gpu_code(tree.folder / "to/bin/app") == {"sm_90"}
    assert run_paths(tree.folder / "to/bin/app") == [str(library / "lib")]
    write(tree.folder / "second/include/nccl.h", "#define NCCL_MAJOR 2\n#error the second\n")
    failed = tree.cudabuild("cmake", "--build", "b", status=1, **tree.other)
    assert "#error the second" in failed.stdout
    said = tree.refusal("cmake", "--build", "b", status=1, CXX=OTHER_COMPILER)
    assert "configured with the C++ compiler in" in said
    tree.paste(said.rpartition("fix: ")[2])
    assert not (tree.folder / "b/CMakeCache.txt").exists()


def test_a_remembered_shim_follows_a_library_unless_the_line_names_the_old_one(tree):
    old, now = tree.json("env")["env"], tree.json("env", **tree.other)["env"]
    tree.run(old["CC"], f"-I{old['CUDA_HOME']}/include", "main.c", **now)
    assert tree.run("./a.out").stdout == "2"
    done = tree.run(old["CC"], f"-I{tree.folder}/first/include", "main.c", status=1, **now)
    assert f"now {tree.other['NCCL_ROOT']} is chosen" in done.stderr
