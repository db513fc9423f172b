"""Our choices reach objects that are already there, and an unchanged command rebuilds nothing."""

import os
import re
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


HOLDERS = """all: libk.a one.a linked.so several.a
lib%.a: %.o
\tar rcs $@ $^
%.o: %.cu
\t$(COMPILE) $< -o $@
one.a: k.cu
\t$(COMPILE) $< -o kept.o && ar rcs $@ kept.o
linked.so: k.cu
\t$(COMPILE) $< -o gone.o && ld -shared -s gone.o -o $@ && rm gone.o
several.a: a_name_too_long_for_a_header.c main.c
\t$(CC) -c $^ && ar rcs $@ $(^:.c=.o) && rm $(^:.c=.o)
stamp: k.cu
\t$(COMPILE) $< -o stamped.o && touch $@
log: k.cu
\t$(COMPILE) $< -o aside.o && date > $@
"""


def architectures_in(archive):
    return set(re.findall(r"-arch (sm_\d+)", archive.read_text(errors="replace")))


def test_what_holds_an_object_is_rebuilt_with_it_or_else_is_named(tree):
    write(tree.folder / "Makefile", f"COMPILE = nvcc {BOTH} -Xcompiler -fPIC -c\n{HOLDERS}")
    write(tree.folder / "a_name_too_long_for_a_header.c", "int other;\n")
    tree.cudabuild("--arch", "80", "make", "all", "stamp", "log")
    done = tree.cudabuild("--arch", "90", "make", "all", "stamp", "log")
    for name in ("libk.a", "one.a", "linked.so", "stamped.o"):
        assert architectures_in(tree.folder / name) == {"sm_90"}, name
    assert "still as before the change: aside.o. " in done.stderr
    assert "several.a" not in done.stdout
    assert "Nothing to be done" in tree.cudabuild("--arch", "90", "make").stdout
    tree.run("make", "libk.a")
    assert architectures_in(tree.folder / "libk.a") == {"sm_80", "sm_90"}
    assert "ar rcs" in tree.cudabuild("--arch", "90", "make", "several.a", **tree.other).stdout


def test_a_rule_for_which_ninja_trusts_its_log_is_rebuilt(tree):
    rule = f"rule cu\n  command = nvcc {BOTH} -c $in 2>&-\n  restat = 1\n"
    write(tree.folder / "build.ninja", f"{rule}build k.o: cu k.cu\n")
    tree.cudabuild("--arch", "80", "ninja")
    tree.cudabuild("--arch", "90", "ninja")
    assert gpu_code(tree.folder / "k.o") == {"sm_90"}
    assert "no work" in tree.cudabuild("--arch", "90", "ninja").stdout
    tree.run(shutil.which("ninja", path=tree.json("env")["env"]["PATH"]))
    assert gpu_code(tree.folder / "k.o") == {"sm_80", "sm_90"}


def test_our_compiler_does_not_pass_for_the_users_choice(tree):
    rules = "ifeq ($(origin CXX),default)\nCXX = nvcc\nendif\nall:\n\t@echo $(CXX) $(CC)\n"
    write(tree.folder / "Makefile", rules)
    cxx, cc = tree.cudabuild("--arch", "90", "sh", "-c", "make").stdout.split()
    assert cxx == "nvcc" and os.path.isabs(cc)
    assert "nvcc" not in tree.cudabuild("--arch", "90", "make", CXX="g++").stdout
