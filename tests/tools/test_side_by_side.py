"""All files of all extensions compile at the same time, and the build is still the plain one."""

import ctypes
import os
import pty
import shutil
import subprocess
import time

import psutil
import pytest

from support.shell import CUDABUILD, UV
from support.tools import write

# Notes each compile, and holds it until MEET of them have started: that proves they run at once.
MEETING_COMPILER = """#!/bin/bash
if [[ $* == *" -c "*.cpp* && $* != *cudafe* ]]; then
  echo "$*" >> "$STARTS"
  for _ in {1..600}; do (( $(wc -l < "$STARTS") >= ${MEET:-0} )) && exec g++ "$@"; sleep 0.05; done
  echo "the other compiles never started" >&2; exit 1
fi
exec g++ "$@"
"""
# Writes a header once nothing is being compiled ahead any more.
EDITING_LINKER = """#!/bin/bash
is_compiling() {
  find /proc/[0-9]*/cwd -maxdepth 0 -lname "$PWD" | sed s/cwd/cmdline/ | xargs grep -qzx task
}
for _ in {1..600}; do is_compiling 2>/dev/null || break; sleep 0.05; done
echo '#define BASE 20' > "$WRITTEN"
exec "$@"
"""
LATE_HEADERS = {  # the source's start, and the header that is written
    "edited": ("#include <base.h>", "second/base.h"),
    "hiding": ("#include <base.h>", "first/base.h"),
    "hiding-beside": ('#include "base.h"', "base.h"),
    "missing": ("#include <late.h>", "first/late.h"),
    "mended": ("#include <broken.h>", "second/broken.h"),
    "tested": (
        "#if __has_include(<a.h>)\n#define BASE 20\n#else\n#define BASE 0\n#endif",
        "first/a.h",
    ),
}
VALUE = 'extern "C" int value() { return VALUE; }\n'
SETUP = """
import os, shutil
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

if False:
    import torch

def extension(number, *more, **options):
    macros = [("VALUE", str(number))]
    return Extension(f"{name}{{number}}", ["value.cpp", *more], define_macros=macros, **options)

extensions, Build = [extension(1), extension(2), extension(3)], build_ext
{more}
commands = {{"build_ext": Build}}
setup(name="{name}", version="1", ext_modules=extensions, py_modules=[], cmdclass=commands)
"""


@pytest.fixture
def shell(shell):
    shell.with_toolkit().venv()
    compiler = write(shell.folder / "bin/g++", MEETING_COMPILER, executable=True)
    shell.env |= {"CXX": str(compiler), "STARTS": str(shell.folder / "starts")}
    shell.env |= {"CUDABUILD_JOBS": "16", "CUDABUILD_ARCH": "9.0"}
    return shell


def package(shell, more="", name="m", **files):
    """Three extensions compile one source to one object, each with its own macro."""
    tree = shell.folder / name
    write(tree / "setup.py", SETUP.format(name=name, more=more))
    for file, text in {"value": VALUE, **files}.items():
        write(tree / f"{file}.cpp", text)
    return tree


def build(shell, tree, *options, **named):
    return shell.cudabuild(*options, "python", "setup.py", "build_ext", "-if", cwd=tree, **named)


def values(folder, pattern="m?.*so", function="value"):
    """Each from a copy, since a library that was loaded once is not read again."""
    libraries = sorted(folder.glob(pattern))
    copies = [shutil.copy(path, folder / f".{os.urandom(4).hex()}") for path in libraries]
    return [getattr(ctypes.CDLL(str(copy)), function)() for copy in copies]


def starts(shell):
    log = shell.folder / "starts"
    lines = log.read_text().splitlines()
    log.unlink()
    return lines


def litter(tree):
    return list(tree.rglob("*.ahead*"))


@pytest.mark.parametrize("use_ninja", [True, False])
def test_torchs_extensions_that_share_an_object(shell, use_ninja):
    more = f"""
from torch.utils.cpp_extension import BuildExtension
Build = BuildExtension.with_options(use_ninja={use_ninja})
extensions = [extension(1, "other.cpp"), extension(2, "kernel.cu"), extension(3, "other.cpp")]
extensions[1].extra_link_args = ["-L" + os.environ["CUDA_HOME"] + "/lib64", "-lcudart_static"]
"""
    tree = package(shell, more, other=VALUE.replace("value", "other"))
    write(tree / "kernel.cu", "__global__ void kernel(int* out) { *out = VALUE; }\n")
    build(shell, tree, "--no-object-cache", MEET=5)
    assert values(tree) == [1, 2, 3] and values(tree, "m[13].*so", "other") == [1, 3]
    record = shell.record()
    assert (len(starts(shell)), record["compiled"], litter(tree)) == (5, 6, [])
    assert "compiled 6 files side by side, the longest first" in record["changes"]
    if use_ninja:  # ninja compiles again only what another extension has overwritten
        build(shell, tree, "--no-object-cache", MEET=5)
        assert (values(tree), shell.record()["compiled"]) == ([1, 2, 3], 5)
        known = shell.run("ninja", "-t", "deps", cwd=next(tree.glob("build/temp*"))).stdout
        assert "other.cpp" in known and ".ahead" not in known


def test_a_class_that_changes_flags_is_followed(shell):
    more = """
class Build(build_ext):
    def build_extension(self, extension):
        print("preparing", extension.name)
        extension.extra_compile_args += ["-UVALUE", f"-DVALUE={extension.name[1] * 2}"]
        super().build_extension(extension)
"""
    tree = package(shell, more)
    said = build(shell, tree, MEET=3).stdout
    assert (values(tree), len(starts(shell)), said.count("preparing")) == ([11, 22, 33], 3, 3)


@pytest.mark.parametrize(
    "generate",
    [
        "os.system(f'echo \"{line}\" > made.h')",
        "header.seek(0); header.write(line); header.flush()",
        # Only the real build, which has made the first library, takes this way.
        "os.path.exists(self.get_ext_fullpath('m1')) and open('made.h', 'w').write(line)",
    ],
)
def test_a_header_that_is_generated_for_each_extension(shell, generate):
    more = f"""
header = open("made.h", "w")
print("#define MADE 10", file=header, flush=True)
class Build(build_ext):
    def build_extension(self, extension):
        line = f"#define MADE {{extension.name[1]}}0"
        {generate}
        super().build_extension(extension)
"""
    tree = package(
        shell, more, value='#include "made.h"\n' + VALUE.replace("VALUE", "MADE + VALUE")
    )
    build(shell, tree)
    assert (values(tree), litter(tree)) == ([11, 22, 33], [])
    assert len(starts(shell)) == 3 or "exists" in generate


def test_a_generator_that_runs_beside_the_build_is_waited_for(shell):
    more = """
import subprocess
line = "read go; echo '#define VALUE 7' > made.h"
generator = subprocess.Popen(line, shell=True, stdin=subprocess.PIPE)
extensions = [extension(1), Extension("m2", ["late.cpp"])]
class Build(build_ext):
    def build_extension(self, extension):
        super().build_extension(extension)
        generator.stdin.close()
        generator.wait()
"""
    tree = package(shell, more, late=f'#include "made.h"\n{VALUE}')
    build(shell, tree)
    assert values(tree) == [1, 7]


def test_a_side_effect_happens_once_and_in_its_place(shell):
    more = """
extensions = [extension(1, "other.cpp"), extension(2, "other.cpp")]
class Build(build_ext):
    def build_extension(self, extension):
        super().build_extension(extension)
        with open("sizes", "a") as log:
            print(os.path.getsize(self.get_ext_fullpath(extension.name)) > 0, file=log)
"""
    tree = package(shell, more, other="")
    build(shell, tree, MEET=2)
    assert (tree / "sizes").read_text().split() == ["True", "True"]
    assert (values(tree), len(starts(shell))) == ([1, 2], 4)


def test_an_option_that_writes_more_files_keeps_the_objects_name(shell):
    more = """
flags = {"extra_compile_args": ["-fstack-usage"]}
extensions = [extension(1, "other.cpp", **flags), extension(2, **flags)]
"""
    tree = package(shell, more, other="")
    build(shell, tree, MEET=2)
    assert (values(tree), len(starts(shell))) == ([1, 2], 3)
    assert sorted(path.name for path in tree.rglob("*.su")) == ["other.su", "value.su"]


@pytest.mark.parametrize("is_optional", [False, True])
def test_a_failure_reads_as_in_the_plain_build(shell, is_optional):
    more = f"extensions[1] = extension(2, 'broken.cpp', optional={is_optional})"
    tree = package(shell, more, broken="int broken = undeclared;\n", value=f"#warning hi\n{VALUE}")
    status, results = int(not is_optional), []
    for lever, meet in (("--no-side-by-side", 0), ("--side-by-side", 4)):
        done = build(shell, tree, lever, status=status, MEET=meet)
        lines = (done.stdout + done.stderr).partition("cudabuild: the build failed")[0].splitlines()
        built = sorted(path.name for path in tree.glob("build/lib*/*"))
        results.append(([line for line in lines if not line.startswith("cudabuild:")], built))
        assert len(starts(shell)) == (meet or 2 + is_optional) and litter(tree) == []
        shutil.rmtree(tree / "build")
    assert results[0] == results[1] and "undeclared" in str(results[0])


def test_learned_times_set_the_order_and_the_users_jobs_hold(shell):
    names = ["a", "b", "c", "d"]
    more = f"extensions = [extension(1, *[name + '.cpp' for name in {names}])]"
    tree = package(shell, more, **dict.fromkeys(names, ""))
    times = shell.folder / "home/.cache/cudabuild/times-v1.json"
    write(times, '{"m:d.cpp": 900, "m:b.cpp": 800, "m:a.cpp": "damaged"}')
    build(shell, tree, "--jobs", "2", MEET=2)
    first = "".join(starts(shell)[:2])
    assert "d.cpp" in first and "b.cpp" in first
    assert "900" not in times.read_text() and "m:value.cpp" in times.read_text()


def test_a_build_that_is_stopped_leaves_nothing_behind(shell):
    tree = package(shell)
    shell.env["MEET"] = "4"  # which never happens
    running = shell.start(CUDABUILD, "sh", "-c", f"cd {tree} && python setup.py build_ext")
    log, deadline = shell.folder / "starts", time.monotonic() + 60
    while not (log.exists() and log.read_text().count("\n") == 3):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    processes = psutil.Process(running.pid).children(recursive=True)
    running.terminate()
    running.communicate()
    assert psutil.wait_procs(processes, timeout=20)[1] == [] and litter(tree) == []


def test_a_build_with_other_mounts_compiles_what_it_sees(shell):
    tree = package(shell, value=f'#include "place/base.h"\n{VALUE.replace("VALUE", "BASE")}')
    write(tree / "place/base.h", "#define BASE VALUE\n")
    write(tree / "other/base.h", "#define BASE -VALUE\n")
    (tree / "setup.py").rename(tree / "inside.py")  # which gets no cudabuild of its own
    line = "mount --bind other place && python inside.py build_ext -i"
    write(tree / "Makefile", f"all:\n\tunshare -rm sh -c '{line}'\n")
    said = shell.cudabuild("-vv", "make", cwd=tree).stderr
    assert values(tree) == [-1, -2, -3] and "the build has other mounts" in said


def test_warnings_keep_their_colours(shell):
    tree = package(shell, value=f"#warning hi\n{VALUE}")
    ours, theirs = pty.openpty()
    command = [CUDABUILD, "python", "setup.py", "-q", "build_ext"]
    env = {**shell.env, "TERM": "xterm", "MEET": "3"}
    subprocess.run(command, cwd=tree, env=env, stdout=theirs, stderr=theirs, check=True)
    os.set_blocking(ours, False)
    assert os.read(ours, 1 << 16).count(b"\x1b[Kwarning: ") == 3


@pytest.mark.parametrize("installer", [["pip"], [UV, "pip"]], ids=["pip", "uv"])
def test_two_packages_build_side_by_side_one_of_them_editable(shell, installer):
    first, second = package(shell), package(shell, name="n")
    options = ["--no-deps", "--no-build-isolation"]
    shell.cudabuild("--no-verify", *installer, "install", *options, first, "-e", second, MEET=6)
    assert values(shell.site) == values(second, "n?.*so") == [1, 2, 3]
    assert len(starts(shell)) == 6


@pytest.mark.parametrize("options", [[], ["--no-object-cache"]], ids=["cached", "not-cached"])
@pytest.mark.parametrize("change", LATE_HEADERS)
def test_a_header_that_is_written_before_a_files_turn_counts(shell, change, options):
    del shell.env["CXX"]
    text, shell.env["WRITTEN"] = LATE_HEADERS[change]
    more = """
extensions = [extension(n, include_dirs=["first", "second"]) for n in (1, 2, 3)]
extensions[0].extra_link_args = ["-wrapper", "./edit"]
extensions[0].sources = ["plain.cpp"]
"""
    value = f"{text}\n{VALUE.replace('VALUE', 'BASE + VALUE')}"
    tree = package(shell, more, value=value, plain=VALUE)
    write(tree / "first/.keep")
    write(tree / "second/base.h", "#define BASE 10\n")
    write(tree / "second/broken.h", "#define BASE mistake\n")
    write(tree / "edit", EDITING_LINKER, executable=True)
    build(shell, tree, *options)
    assert values(tree) == [1, 22, 23]


def test_a_build_that_writes_through_a_mapped_file_is_not_rehearsed(shell):
    more = """
import mmap
header = mmap.mmap(os.open("base.h", os.O_RDWR), 0)
class Build(build_ext):
    def build_extension(self, extension):
        header[13] += 1
        super().build_extension(extension)
"""
    tree = package(shell, more, value=f'#include "base.h"\n{VALUE.replace("VALUE", "BASE")}')
    write(tree / "base.h", "#define BASE 1\n")
    build(shell, tree)
    assert values(tree) == [2, 3, 4]


@pytest.mark.parametrize("options", [[], ["--no-object-cache"]], ids=["cached", "not-cached"])
@pytest.mark.parametrize("place", ["host.cpp", "blob.h"])
def test_a_file_that_embeds_an_earlier_extension_waits_for_it(shell, place, options):
    del shell.env["CXX"]
    more = "extensions = [extension(1), Extension('host', ['host.cpp'])]"
    tree = package(shell, more, host='#include "blob.h"\n')
    suffix = shell.run("python", "-c", "import _imp; print(_imp.extension_suffixes()[0])").stdout
    write(tree / "blob.h")
    write(tree / place, f'asm(".incbin \\"lib/m1{suffix.strip()}\\"");\n')
    for version in ("first", "second"):
        write(tree / "value.cpp", f'#include <string>\nextern const char v[] = "{version} one";\n')
        shell.cudabuild(*options, "python", "setup.py", "build_ext", "-fb", "lib", cwd=tree)
        assert f"{version} one".encode() in next(tree.glob("lib/host*.so")).read_bytes()
