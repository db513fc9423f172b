"""--compile-commands leaves a file that the real clangd takes."""

import json
import os

from support import tools
from support.tools import write

CLANGD = "clangd-19"
KERNEL = """#include "own.h"
#include <from_cpath.h>
static_assert(FIRST + SECOND + HOST == 6 && __CUDACC_VER_MAJOR__ >= 11, "");
__global__ void twice(float* x) { __syncthreads(); atomicAdd(x, x[threadIdx.x]); }
void run(float* x) { twice<<<1, 32>>>(x); }
"""
MAKEFILE = """all: k.o main.o
k.o: src/k.cu
\tnvcc -arch=sm_90 --use_fast_math -I inc -DFIRST=1,SECOND=2 -Xcompiler -DHOST=3,-fno-gnu-unique \\
\t    -Wall -c $<
main.o: src/main.c
\t$(CC) -fconserve-stack -Iinc -c $<
"""


def test_clangd_reads_what_was_built_before_and_no_other_file_is_overwritten(shell):
    tree = shell.folder / "my project"
    listing, kernel = tree / "compile_commands.json", write(tree / "src/k.cu", KERNEL)
    main = write(tree / "src/main.c", '#include "own.h"\n')
    write(tree / "inc/own.h", "extern int own;\n")
    write(tree / "Makefile", MAKEFILE)
    headers = write(shell.folder / "module/from_cpath.h", "// as a module offers it\n").parent
    shell.with_toolkit().env["CUDABUILD_ARCH"] = "90"

    def make(*options):
        return shell.cudabuild(*options, "make", "-C", tree, CPATH=headers)

    def clangd(source, status=0):
        return shell.run(CLANGD, f"--check={source}", "--check-lines=1", status=status).stderr

    make()
    assert not listing.exists()
    assert f"{listing} lists 2 sources" in make("--compile-commands").stderr
    assert shell.record()["cached"] == 1  # the other has an option that the cache does not know
    assert [entry["file"] for entry in json.loads(listing.read_text())] == [str(kernel), str(main)]
    for source in (kernel, main):
        assert "Compile command from CDB" in clangd(source)
    assert "Nothing to be done" in make("--compile-commands").stdout

    # A source that does not compile is the one that the editor is needed for.
    listing.unlink()
    write(kernel, KERNEL + "void wrong() { twice<<<1, 1>>>(1.5); }\n")
    shell.cudabuild("--compile-commands", "make", "-kC", tree, CPATH=headers, status=2)
    assert "] Line 6: " in clangd(kernel, status=3)
    assert len(json.loads(listing.read_text())) == 2

    theirs = json.dumps([{"directory": "/", "file": str(main), "arguments": ["cc", "-c"]}])
    write(listing, theirs)
    build = ["--compile-commands", "make", "-BC", tree, "main.o"]
    assert f"left {listing} as it is" in shell.cudabuild(*build).stderr
    assert listing.read_text() == theirs
    listing.unlink()
    tools.link(listing, "build/compile_commands.json")  # as CMake's users have it
    shell.cudabuild(*build)
    assert os.readlink(listing) == "build/compile_commands.json"
