"""Precompiled headers."""

import os
import time

import psutil
import pytest

from cudabuild._compile.precompiling import opening_includes

from support import tools
from support.shell import CUDABUILD
from support.tools import write

# A small header of that name: the real one takes minutes.
HEADER = """#pragma once
#include <stddef.h>
#ifdef FAST
static const int mode = 1;
#else
static const int mode = __COUNTER__;
#endif
"""
OPENINGS = [
    "#include <torch/extension.h>",
    '#include "guarded.h"',
    '#include "torch/extension.h"\n#define FAST',
    '#include "default.h"',  # which looks like a guard
]


def test_a_precompiled_header_changes_no_object_and_no_depfile(shell):
    header = write(shell.folder / "torch/include/torch/extension.h", HEADER)
    for name, macro in (("guarded.h", "GUARD"), ("default.h", "FAST")):
        text = f"#ifndef {macro}\n#define {macro}\n#include <torch/extension.h>\n#endif\n"
        write(shell.folder / name, text)
    rules = "\nrule compile\n  command = CXX -MMD -MF $out.d -Itorch/include -c $in -o $out\n"
    for n, opening in enumerate(OPENINGS):
        write(shell.folder / f"f{n}.cpp", f"{opening}\nint f{n}() {{ return mode; }}\n")
        rules += f"build f{n}.o: compile f{n}.cpp\n"
    write(shell.folder / "rules", rules)

    def build(*options):
        script = 'rm -f f?.o*; sed "s#CXX#$CXX#" rules >build.ninja; ninja'
        said = shell.cudabuild("--jobs=1", "-vv", *options, "sh", "-c", script).stderr
        return [path.read_bytes() for path in sorted(shell.folder.glob("f?.o*"))], said

    plain, _ = build("--no-pch", "--no-object-cache")
    ours, said = build()
    assert ours == plain and len(plain) == 8
    assert "precompiled torch/extension.h for 4 files" in shell.record()["changes"]
    assert said.count("gets no precompiled header") == said.count("f3.cpp gets no") == 1
    assert build()[0] == plain and (shell.record()["cached"], shell.record()["compiled"]) == (4, 0)
    write(header, HEADER + "struct New;\n")
    build()
    assert shell.record()["cached"] == 0


def test_precompiling_ends_with_the_ninja_that_wanted_it(shell):
    os.mkfifo(shell.folder / "never.h")
    write(shell.folder / "torch/include/torch/extension.h", "#include <never.h>\n")
    rules = "\nrule compile\n  command = CXX -I. -Itorch/include -c $in -o $out\n"
    for n in range(4):
        write(shell.folder / f"f{n}.cpp", OPENINGS[0])
        rules += f"build f{n}.o: compile f{n}.cpp\n"
    write(shell.folder / "rules", rules)
    script = 'sed "s#CXX#$CXX#" rules >build.ninja; ninja & echo $! >pid; sleep 600'
    build = shell.start(CUDABUILD, "--jobs=1", "sh", "-c", script)
    deadline, compilers = time.monotonic() + 60, []
    try:
        while not compilers:
            assert time.monotonic() < deadline
            time.sleep(0.2)
            compilers = list(filter(is_compiler, psutil.Process(build.pid).children(True)))
        assert any(word.endswith("precompiled.h") for word in compilers[0].cmdline())
        psutil.Process(int((shell.folder / "pid").read_text())).kill()
        while is_compiler(compilers[0]):
            assert time.monotonic() < deadline
            time.sleep(0.1)
    finally:
        build.terminate()
        build.communicate()


def is_compiler(process):
    try:
        return process.name() == "cc1plus" and "-E" not in (process.cmdline() or ["-E"])
    except psutil.Error:  # it has ended
        return False


def test_the_merging_of_the_first_release_is_accepted_and_not_done(shell):
    recipe = 'name = "many"\nneeds = []\n[merge]\nfiles = "src/*.cpp"\ndigests = []\n'
    write(shell.folder / "home/.config/cudabuild/recipes/many.toml", recipe)
    for switch in ("--merge", "--no-merge"):
        done = shell.cudabuild(switch, "--dry-run", "make")
        assert "merge off" in done.stdout + done.stderr


@pytest.mark.parametrize(
    ("text", "opening"),
    [
        (
            "// c\n#include <vector>\n#include <torch/extension.h>\n",
            ("vector", "torch/extension.h"),
        ),
        ('#include "guarded.h"\n', ("torch/torch.h",)),
        ("#define NDEBUG\n#include <torch/extension.h>\n", ()),
        ('#include "other.h"\n#include <torch/extension.h>\n', ()),
    ],
)
def test_a_header_is_precompiled_only_if_nothing_comes_before_it(tmp_path, text, opening):
    write(tmp_path / "guarded.h", "#ifndef G\n#define G\n#include <torch/torch.h>\n#endif\n")
    write(tmp_path / "other.h", "#define SOMETHING\n")
    assert opening_includes(str(tools.write(tmp_path / "a.cpp", text)), []) == opening
