"""A view that a release made, with the shim frozen in it, behind today's cudabuild."""

import time

from support import tools
from support.releases import current, each_release, released
from support.shell import gpu_code
from support.tools import write

STANDARD = "static_assert(__cplusplus >= 202002L);\n"


@each_release
def test_an_old_view_is_narrowed_raised_and_admitted(shell, release):
    shell.with_toolkit().venv()
    shell.env["CUDABUILD_ARCH"] = "90"
    old = released(shell, release).json("env")["env"]
    assert old["CUDA_HOME"] != current(shell).json("env")["env"]["CUDA_HOME"]
    write(shell.folder / "a.cu", STANDARD + "__global__ void kernel() {}\n")
    write(shell.folder / "b.cpp", STANDARD)
    flags = f"-std=c++17 -I{tools.TORCH_SITE}/torch/include -c"
    codes = " ".join(f"-gencode=arch=compute_{n},code=sm_{n}" for n in (80, 90))
    rule = f"all:\n\t{old['CUDACXX']} -Wall {codes} {flags} a.cu\n\t{old['CXX']} {flags} b.cpp\n"
    write(shell.folder / "Makefile", rule)
    for _ in range(2):
        said = current(shell).run("-v", "make").stderr
        record = shell.record()
        assert (record["compiled"], record["cached"]) == (2, 0)
        assert record["changes"]["raised -std=c++17 to c++20, which torch needs"] == 2
        assert "left out sm_80" in said and gpu_code(shell.folder / "a.o") == {"sm_90"}


@each_release
def test_an_object_that_a_release_cached_is_retired(shell, release):
    write(shell.folder / "a.cpp", '#include "a.h"\n')
    write(shell.folder / "a.h", "int first;\n")
    time.sleep(0.02)  # the cache distrusts a file as young as the compile
    build = ["sh", "-c", "$CXX -c a.cpp"]
    released(shell, release).run(*build)
    current(shell).run(*build)
    assert (shell.record()["compiled"], shell.record()["cached"]) == (1, 0)
