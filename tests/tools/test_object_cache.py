"""A hit leaves what a compile would, each change misses, and a copy elsewhere hits."""

import json
import logging
import os
import pty
import shutil
import stat
import subprocess
import time

import pytest

from cudabuild._compile.service import CompileOptions, CompileService
from cudabuild._core.console import Console
from cudabuild._core.masking import Masker
from cudabuild._core.own_files import helper_command
from cudabuild._core.versions import GIB
from cudabuild._runtime.execute.small_files import is_worth_storing
from cudabuild._runtime.protocol import ShimSettings
from cudabuild._runtime.rewrite.inputs import read_settings

from support import tools
from support.shell import CUDABUILD
from support.tools import write

SOURCE = """#include "own.h"
#include <library.h>
#ifdef __CUDA_ARCH__
#include "device.h"
#endif
"""
OUTPUTS = ("a.o", "a.d")
TOO_YOUNG = "changed during the compile, or just before it"


class Build:
    """Compiles behind the shims, with a parent in this process that counts the hits."""

    def __init__(self, shell, service, log):
        self.shell, self.service, self.log = shell, service, log
        self.folder = shell.folder / "project"
        self.settings = ShimSettings.parse(read_settings(shell.env)).replace(roots={})

    def write(self, files):
        for name, text in files.items():
            write(self.folder / name, text + "\n")

    def environ(self, **variables):
        settings = self.service.connect(self.settings).serialise()
        return {"CUDABUILD_SHIM": settings, "PWD": str(self.folder), **variables}

    def run(self, line, **variables):
        for name in OUTPUTS:
            (self.folder / name).unlink(missing_ok=True)
        time.sleep(0.02)  # the cache distrusts a file as young as the compile
        done = self.shell.run("sh", "-c", line, cwd=self.folder, **self.environ(**variables))
        paths = [self.folder / name for name in OUTPUTS if (self.folder / name).exists()]
        left = {path.name: (path.stat().st_mode, path.read_bytes()) for path in paths}
        return {"stdout": done.stdout, "stderr": done.stderr, **left}

    def hits(self, line, compare=OUTPUTS, **variables):
        """Return whether it hit, having checked that it left what a compile leaves."""
        before, doubts = self.service.tally.cached, self.log.text.count(TOO_YOUNG)
        ours = self.run(line, **variables)
        if self.log.text.count(TOO_YOUNG) > doubts:  # a busy machine widens that margin
            time.sleep(1)
            ours = self.run(line, **variables)
        if compare:
            uncached = self.settings.replace(objects=None).serialise()
            plain = self.run(line, **variables, CUDABUILD_SHIM=uncached)
            for name in ("stdout", "stderr", *compare):
                assert ours.get(name) == plain.get(name), name
        return self.service.tally.cached > before

    def move_to_a_copy(self, name):
        self.folder = shutil.copytree(self.folder, self.shell.folder / name, symlinks=True)


@pytest.fixture
def build(shell, caplog):
    caplog.set_level(logging.DEBUG, "cudabuild")
    shell.with_toolkit().activate("--arch", "90")
    session = shell.folder / "session"
    session.mkdir()
    options = CompileOptions(1, 8 * GIB, False, True, True, False, session / "peaks.json")
    console = Console(Masker({}), quiet=True)
    service = CompileService(session, options, console, lambda _: 0, lambda message: message)
    yield Build(shell, service, caplog)
    service.close()


def test_each_change_misses_for_nvcc(build):
    def hits(compare=()):
        line = 'nvcc -c "$PWD/a.cu" -Ifirst -isystem system -MMD -MP -MF a.d -arch=sm_90'
        return build.hits(line, compare)

    build.write({"a.cu": SOURCE, "own.h": "", "first/device.h": "", "system/library.h": ""})
    assert not hits()
    build.move_to_a_copy("a copy")
    assert hits(compare=["a.d"])
    for name in ("system/library.h", "device.h"):  # one is not listed, and one new to the device
        build.write({name: "// changed"})
        assert not hits(), name


def test_device_code_that_may_name_its_folder_is_served_only_there(build):
    build.write({"a.cu": '#include "a.h"', "a.h": "__global__ void k(int*p) { assert(p); }"})
    line = 'nvcc -c -include assert.h "$PWD/a.cu" -arch=sm_90 -MD -Xfatbin -compress-all'
    assert [build.hits(line, ()), build.hits(line, ())] == [False, True]
    assert bytes(build.folder) not in (build.folder / "a.o").read_bytes()
    build.move_to_a_copy("copy")
    assert not build.hits(line, ())


# The files at first, the options, and the files that then change what the compile reads.
NEW_HEADERS = {
    "beside the includer": ({"a.c": '#include "l/l.h"', "l/l.h": '#include "v.h"'}, "", "l/v.h"),
    "for quotes": ({"a.c": '#include "v.h"'}, "-iquote q", "q/v.h"),
    "forced": ({"a.c": ""}, "-include v.h", "v.h"),
    "next": ({"a.c": "#include <v.h>", "f/v.h": "#include_next <v.h>"}, "-If -Ig", "g/v.h"),
    "before the system's": ({"a.c": "#include <stdint.h>"}, "", "last/bits/wchar.h"),
    "in the compiler's own": (
        {"a.c": "#include <v.h>"},
        "--sysroot=$PWD -idirafter last",
        "usr/local/include/v.h",
    ),
    "computed": ({"a.c": "#define S(x) #x\n#include S(v.h)"}, "", "v.h"),
    "read before": (
        {"a.c": '#include <v.h>\n#include "l/l.h"', "l/l.h": '#include "../v.h"'},
        "-Ilast/sub",
        "v.h",
    ),
    "tested for": ({"a.c": "#if __has_include(<s/n.h>)\nint n;\n#endif"}, "", "last/s/n.h"),
    "tested for by a macro": (
        {"a.c": '#include "l/l.h"\n#if HAS("n.h")\nint n;\n#endif'}
        | {"l/l.h": "#define HAS(x) __has_include(x)"},
        "",
        "n.h",
    ),
}


def test_a_new_header_misses_wherever_it_is_found(build):
    for case, (files, options, new) in NEW_HEADERS.items():
        build.folder = build.shell.folder / case.replace(" ", "-").replace("'", "")
        build.write({**files, "last/v.h": "#pragma once\nint v = 1;", "last/sub/other.h": ""})
        line = f"$CC -c a.c {options} -Ilast -MMD"
        assert [build.hits(line, ()), build.hits(line, ())] == [False, True], case
        build.write({new: "int other = 2;"})
        assert not build.hits(line), case


def test_links_and_copies_of_headers_are_followed(build):
    build.write({"a.c": '#include <v.h>\n#include "copy.h"', "2.h": "#pragma once\nint v = 2;"})
    build.write(dict.fromkeys(["1.h", "copy.h"], "#pragma once\nint w = 1;"))
    for name in ("1.h", "copy.h"):
        os.utime(build.folder / name, (1, 1))  # so that gcc skips the copy, and does not list it
    link = build.folder / "a-long-name-that-gcc-replaces/v.h"
    tools.link(link, build.folder / "1.h")
    line = f"$CC -c a.c -isystem {link.parent} -MD"
    assert [build.hits(line), build.hits(line)] == [False, True]
    link.unlink()
    link.symlink_to("../2.h")
    assert not build.hits(line)
    link.unlink()
    link.symlink_to("../1.h")
    assert build.hits(line)
    build.write({"copy.h": "#pragma once\nint x = 1;"})
    assert not build.hits(line)


def test_what_has_unseen_inputs_or_outputs_is_never_cached_and_the_log_says_why(build):
    build.write({"a.c": '#include "a.h"', "a.h": "", "data": "nop"})
    write(build.folder / "wrapper/gcc", '#!/bin/sh\nexec gcc $MORE "$@"\n', executable=True)
    cases = [
        ('asm(".inc" "bin \\"data\\"");', "$CC -c a.c", "a.h may read a file that is no header"),
        ("char *d = __TIME__;", "$CC -c a.c", "a.h may use the date or the time"),
        ("#if __has_include(H)\n#endif", "$CC -c a.c -DH='<n.h>'", "a header that a macro names"),
        ("", "$CC -c a.c -Wa,-adhln=a.lst", "the assembler's -adhln=a.lst is not known"),
        ("", "DEPENDENCIES_OUTPUT=a.d $CC -c a.c", "DEPENDENCIES_OUTPUT is set"),
        ("", "nvcc -c a.c -ccbin wrapper/gcc", "wrapper/gcc is a wrapper"),
        ("", "gcc a.h && sleep 0.02 && $CC -c a.c -MMD", "may have read"),
    ]
    for header, line, reason in cases:
        build.write({"a.h": header})
        assert build.run(line)["stderr"] == "" and reason in build.log.text, line
    entries = build.shell.folder.glob("home/.cache/cudabuild/objects/v2/*/*")
    assert {path.suffix for path in entries} == {".facts"}


def test_a_header_that_is_edited_during_the_compile_is_not_trusted(build):
    build.write({"a.c": '#include "a.h"', "a.h": "int before;"})
    admit = build.service.admission.finish

    def edit_and_finish(*arguments):
        build.write({"a.h": "int after;"})
        return admit(*arguments)

    build.service.admission.finish = edit_and_finish
    build.run("$CC -c a.c")
    build.service.admission.finish = admit
    assert not build.hits("$CC -c a.c")


@pytest.mark.parametrize("compiler", ["g++", "g++-11"])
def test_a_hit_elsewhere_leaves_the_compilers_own_depfile_and_warnings(build, compiler):
    build.shell.env["CXX"] = compiler
    build.shell.activate("--arch", "90")
    build.write({"a.cpp": f"{SOURCE}#include <cassert>\n#warning mind this", "own.h": ""})
    build.write({"system/library.h": ""})
    lines = [
        '$CXX -c "$PWD/a.cpp" -isystem "$PWD/system" -MD -MP -MF a.d -o "$PWD/a.o"',
        "umask 077; $CXX -c ./a.cpp -isystem system -MMD -MQ 'x$y' -MT z",
    ]
    assert not build.hits("$CXX -c a.cpp -isystem system -MMD -g")
    assert [build.hits(line) for line in lines] == [False, False]
    build.move_to_a_copy("a folder with #, $ and a name that breaks the lines elsewhere")
    assert [build.hits(line) for line in lines] == [True, True]
    assert not build.hits(lines[0], LC_ALL="C.UTF-8")
    build.write({"system/library.h": "int changed;"})
    assert not build.hits(lines[1])


def test_an_object_that_names_its_folder_is_served_only_there_or_to_another_of_pips(build):
    build.write({"a.c": '#include "a.h"', "a.h": "#include <assert.h>\nvoid f(int a){assert(a);}"})
    lines = ['$CC -c "$PWD/a.c"', "$CC -c a.c -g -gz", '$CC -c a.c -DHERE="$PWD"', "$CC -c a.c"]
    assert not any(build.hits(line, ()) for line in lines)
    build.move_to_a_copy("copy")
    assert [build.hits(line) for line in lines] == [False, False, False, True]
    for folder, expected in (("pip-install-1/a", False), ("pip-install-2/a", True), ("b", False)):
        build.move_to_a_copy(folder)
        build.settings = build.settings.replace(
            wheel_site="/site", roots={"src": str(build.folder)}
        )
        assert build.hits(lines[0], ()) == expected


def test_an_output_that_is_no_plain_file_is_left_to_the_compiler(build):
    build.write({"a.c": "int a;"})
    assert [build.hits("$CC -c a.c", ()), build.hits("$CC -c a.c")] == [False, True]
    os.mkfifo(build.folder / "pipe")
    for line in (
        ": >b.o; ln -sf b.o a.o; $CC -c a.c; test -L a.o",
        "$CC -c a.c -o missing/a.o 2>&1 | grep -c missing/a.o",
        "cat pipe & $CC -c a.c -MD -MF pipe; wait",
    ):
        assert not build.hits(line), line
    assert stat.S_ISFIFO((build.folder / "pipe").stat().st_mode)


def test_a_terminal_gets_the_compilers_colours_and_a_pipe_none(build):
    def on_terminal(**variables):
        ours, theirs = pty.openpty()
        environ = build.shell.env | build.environ(TERM="xterm", **variables)
        argv = [environ["CC"], "-c", "a.c"]
        subprocess.run(argv, env=environ, cwd=build.folder, stderr=theirs, check=True)
        shown = os.read(ours, 4096)
        os.close(ours), os.close(theirs)
        return shown

    build.write({"a.c": "#warning mind this"})
    plain = on_terminal(CC="gcc")
    assert b"\x1b[" in plain and not build.hits("$CC -c a.c")
    assert [on_terminal(), on_terminal(), build.service.tally.cached] == [plain, plain, 1]
    assert build.hits("$CC -c a.c")


def test_another_node_leaves_the_same_files_and_gets_only_safe_commands(build):
    service = build.service
    service.start_worker("n2", helper_command("worker"), {}, 1, 0)
    deadline = time.monotonic() + 60
    while len(service.admission.nodes) < 2:
        assert time.monotonic() < deadline
        time.sleep(0.02)
    build.write({"a.c": "#include <stdint.h>\n#warning mind this"})
    build.run("$CC -c a.c -fstack-usage")
    service.admission.remove_node(service.admission.local)
    lines = [f"$CC -c a.c -o a.o {options}" for options in ("", "-MMD", "-MD -MT a.o -MF a.d")]
    assert [build.hits(line) for line in lines * 2] == [False] * 3 + [True] * 3
    assert len(service.remote_compiles["n2"]) == 3


def test_the_wheel_cache_learns_what_was_read_with_and_without_the_object_cache(build):
    def noted(options=""):
        journal = write(build.folder / "journal", "")
        build.run(f"$CC -c a.c -MMD {options}", CUDABUILD_READS=journal)
        return journal.read_text()

    build.write({"a.c": "#include <stdio.h>"})
    cold, warm = noted(), noted()
    build.settings = build.settings.replace(objects=None)
    assert "/usr/include/stdio.h" in cold and cold == warm == noted()
    assert build.service.tally.cached == 1
    assert "unseen" in noted("-fstack-usage") and "unseen" not in cold


def test_a_damaged_cache_costs_only_speed(build):
    build.write({"a.c": "int a;"})
    build.run("$CC -c a.c")
    objects = build.shell.folder / "home/.cache/cudabuild/objects"
    for damage in (lambda content: content[:-1] + b"?", lambda content: content[:20]):
        for path in objects.glob("v2/*/*"):
            path.write_bytes(damage(path.read_bytes()))
        assert [build.hits("$CC -c a.c"), build.hits("$CC -c a.c", ())] == [False, True]
    shutil.rmtree(objects)
    write(objects, "not a folder")
    assert not build.hits("$CC -c a.c")


@pytest.fixture
def tree(shell):
    shell.with_toolkit()
    for name in ("own.h", "device.h", "system/library.h"):
        write(shell.folder / "src" / name, "// first\n")
    write(shell.folder / "src/a.cu", SOURCE)
    write(shell.folder / "src/a.cpp", SOURCE)
    return shell.folder / "src"


def is_hit(shell, tree, line, *options):
    (tree / "a.o").unlink(missing_ok=True)
    shell.cudabuild(*options, "sh", "-c", line, cwd=tree)
    assert (tree / "a.o").stat().st_size
    return shell.record()["cached"] == 1


def test_the_same_headers_hit_under_another_torch(shell, tree):
    def hits(name, version, header=""):
        shell.venv(name, torch=False)
        tools.torch_files(shell.site, version, cuda="13.0")
        write(shell.site / "torch/include/library.h", header)
        return is_hit(shell, tree, f"$CXX -c a.cpp -I{shell.site}/torch/include")

    assert [hits("a", "2.9.0"), hits("b", "2.9.1"), hits("c", "2.9.1", "int changed;")] == [
        False,
        True,
        False,
    ]


@pytest.mark.namespaces
def test_a_full_home_costs_only_speed(shell, tree):
    fill = "mount -t tmpfs -o size=64k none $HOME; mkdir $HOME/.cache; cat /dev/zero >$HOME/full"
    build = f"{CUDABUILD} nvcc -Wall -c a.cu -Isystem"
    shell.run("unshare", "-rm", "sh", "-c", f"{fill}; {build}", cwd=tree, TMPDIR=shell.folder)
    assert (tree / "a.o").stat().st_size


def test_a_failed_build_leaves_its_objects_and_a_shared_cache_is_only_read(shell, tree):
    line = "$CXX -c a.cpp -Isystem"
    shell.cudabuild("--cache-dir=../site", "sh", "-c", f"{line} && false", cwd=tree, status=1)
    before = sorted((shell.folder / "site").rglob("*"))
    assert is_hit(shell, tree, line, "--shared-cache=../site")
    assert not is_hit(shell, tree, f"{line} -O2", "--shared-cache=../site")
    assert sorted((shell.folder / "site").rglob("*")) == before


def test_cache_shows_prunes_and_clears(shell, tree):
    shell.env["CUDABUILD_CACHE_DIR"] = str(shell.folder / "moved")
    for _ in range(2):
        is_hit(shell, tree, "$CXX -c a.cpp -Isystem")
    write(shell.folder / "moved/wheels-v1/key/variant/big.whl", "x" * 4096)
    shown = shell.json("cache")
    assert (shown["hits"], shown["misses"], shown["sizes"]["wheels"]) == (1, 1, 4096)
    assert (
        json.loads(shell.cudabuild("--cache-size=4K", "cache", "prune", "--format=json").stdout)[
            "sizes"
        ]["wheels"]
        == 0
    )
    assert shell.json("cache", "clear")["sizes"]["objects"] == 0


def test_a_build_of_many_quick_files_stores_only_the_first_and_the_slow_ones(tmp_path):
    stored = [is_worth_storing(0.01, str(tmp_path)) for _ in range(30)]
    assert stored == [True] * 20 + [False] * 10
    assert is_worth_storing(0.2, str(tmp_path))
    assert is_worth_storing(0.01, str(tmp_path / "gone"))
