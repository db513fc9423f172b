"""The real compilers make the same program from a trimmed text, or else get the whole one."""

import re

import pytest

from support import tools
from support.tools import write

# Only the folder's name makes it torch's, so a small header can hold every trap.
HEADER = """#pragma once
#include <cstdio>
#include <functional>
namespace c10 {
struct Registrar { Registrar(const char* name) { printf("%s ", name); } };
struct Half { int bits; };
inline int rank(Half) { return 1; }
struct Any { template <class T> Any(T) {} };
inline int operator+(Half, Any) { return 2; }
}
namespace at {
using namespace c10;
static Registrar entry("registered");
struct Base { virtual int kind() const { return 0; } };
struct Tensor : Base { int kind() const { return 3; } int line() { return __LINE__; } };
inline int unused(int) { return 0; }
#ifdef BROKEN
inline int unused() { return mistake; }
#endif
}
template <> struct std::hash<c10::Half> { size_t operator()(c10::Half) const { return 4; } };
#define PASTED(name) at::Tensor().li##name()
"""
MAIN = """#include <torch/all.h>
template <class T> int rank(T, ...) { return 0; }
template <class T> int ranked(T value) { return rank(value); }
int main() {
  at::Half half{};
  const at::Base& base = at::Tensor();
  printf("%d %d %d %zu %d", ranked(half), half + 1, base.kind(), std::hash<at::Half>()(half),
         PASTED(ne));
}
"""


@pytest.fixture
def tree(shell):
    shell.with_toolkit().env |= {"CUDABUILD_ARCH": "90", "LIBRARY_PATH": f"{tools.CUDA}/lib"}
    write(shell.folder / "torch/include/torch/all.h", HEADER)
    return shell


def make(shell, source, *options, flags="", status=0):
    compiler = "nvcc" if source.endswith(".cu") else "$(CXX)"
    line = f"{compiler} -I torch/include {flags} -MD -MF main.d -c {source} -o main.o"
    write(shell.folder / "Makefile", f"app:\n\t{line}\n\t{compiler} main.o -o app\n")
    return shell.cudabuild("-v", *options, "make", "-B", status=status).stderr


@pytest.mark.parametrize("source", ["main.cpp", "main.cu"])
def test_the_program_and_its_dependencies_are_those_of_the_whole_text(tree, source):
    write(tree.folder / source, MAIN)
    results = []
    for options in ([], ["--no-trim-headers"]):
        said = make(tree, source, *options)
        assert ("torch's declarations" in said) == (not options)
        results.append((tree.run("./app").stdout, (tree.folder / "main.d").read_text()))
    assert results[0] == results[1] and results[0][0] == "registered 1 2 3 4 15"


def test_what_is_left_out_is_not_compiled_and_an_error_is_the_plain_compilers(tree):
    write(tree.folder / "main.cpp", MAIN)
    make(tree, "main.cpp", flags="-DBROKEN")
    write(tree.folder / "main.cpp", MAIN.replace("PASTED(ne)", "PASTED(on)"))
    said = make(tree, "main.cpp", status=2)
    assert "in expansion of macro" in said and "torch's declarations" not in said


@pytest.mark.parametrize("source", ["main.cpp", "main.cu"])
def test_a_trimmed_text_gets_a_larger_heap_unless_the_user_has_limits(tree, source):
    def heaps(*words, flags=""):
        write(tree.folder / source, MAIN)
        make(tree, source, "--no-object-cache", *words, flags=f"-g {flags}")  # -g records options
        return re.findall(rb"ggc-min-heapsize=(\d+)", (tree.folder / "main.o").read_bytes())

    assert heaps() == [b"524288"]
    assert heaps("--no-trim-headers") == []
    assert heaps("prlimit", f"--as={64 << 30}") == []
    if source == "main.cpp":
        assert heaps(flags="--param=ggc-min-heapsize=9999") == [b"9999"]


def test_a_source_in_another_encoding_is_converted_once(tree):
    text = MAIN.replace("PASTED(ne)", 'int(sizeof("\xe9"))')
    (tree.folder / "main.cpp").write_bytes(text.encode("latin-1"))
    make(tree, "main.cpp", flags="-finput-charset=ISO-8859-1")
    assert tree.run("./app").stdout.endswith(" 3")


def test_a_warning_that_is_an_error_still_stops_the_build(tree):
    more = "#define TWO(x) x++; x++\nint f(int x) { if (x) TWO(x); return x; }\n"
    write(tree.folder / "main.cpp", MAIN + more)
    assert "multistatement-macros" in make(tree, "main.cpp", flags="-Wall -Werror", status=2)


def test_any_folders_name_and_a_name_in_a_pragma_allow_trimming(tree):
    write(tree.folder / "jos\xe9/torch/include/torch/all.h", HEADER + "inline void spare() {}\n")
    more = "void f() {\n#pragma omp parallel num_threads(at::unused(1))\n;\n}\n"
    write(tree.folder / "main.cpp", MAIN + more)
    line = "$(CXX) -I jos\xe9/torch/include -fopenmp -c main.cpp -o main.o"
    write(tree.folder / "Makefile", f"app:\n\t{line}\n")
    assert "torch's declarations" in tree.cudabuild("-v", "make").stderr
