"""The object cache's tables, its reading of sources, and its store."""

import os
import shlex
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cudabuild._runtime.execute import depfile, gcc_options, nvcc_options, source_text
from cudabuild._runtime.execute.line import NotRepeatable
from cudabuild._runtime.execute.roots import Roots
from cudabuild._runtime.execute.store import Store
from cudabuild._toolchain.cuda.toolkit import option_table

from support import tools
from support.tools import write

REAL_HOST_LINES = [
    # torch, with the CFLAGS of Debian's, Fedora's and conda's Python
    "-MMD -MF a.o.d -pthread -Wsign-compare -DNDEBUG -g -fwrapv -O2 -Wall -fstack-protector-strong"
    " -Wformat -Werror=format-security -Wdate-time -ffile-prefix-map=/build=. -fPIC -I/t/include"
    " -DTORCH_API_INCLUDE_EXTENSION_H '-DPYBIND11_COMPILER_TYPE=\"_gcc\"' -std=c++17",
    "-fexceptions -grecord-gcc-switches -pipe -Wp,-U_FORTIFY_SOURCE,-D_FORTIFY_SOURCE=3 -m64"
    " -fasynchronous-unwind-tables -fstack-clash-protection -fcf-protection -mtune=generic",
    "-fno-strict-overflow -march=nocona -ftree-vectorize -fno-plt -ffunction-sections -isystem /e"
    " -fvisibility-inlines-hidden -fmessage-length=0 -fno-semantic-interposition -flto=8"
    " -fuse-linker-plugin -ffat-lto-objects -flto-partition=none -Wl,--sysroot=/",
    # DeepSpeed, TransformerEngine
    "-O3 -g -Wno-reorder -L/cuda/lib64 -lcudart -lcublas -march=native -fopenmp -D__AVX512__"
    " -shared -O0 -laio -fvisibility=hidden",
    # CMake, meson
    "-O3 -std=gnu++17 -fPIE -MD -MT a.o -MF a.o.d -Winvalid-pch -fdiagnostics-color=always"
    " -D_FILE_OFFSET_BITS=64 -MQ a.o -fno-strict-aliasing -ftrapping-math --param l1-cache-size=32",
]
REAL_NVCC_LINES = [
    # torch, flash-attn
    "--generate-dependencies-with-compile --dependency-output a.o.d -I/t -D__CUDA_NO_HALF__"
    " --expt-relaxed-constexpr --compiler-options \"'-fPIC'\" -O3 -std=c++17 -U__CUDA_NO_HALF__"
    " --expt-extended-lambda --use_fast_math -gencode arch=compute_80,code=sm_80 --threads 4"
    " '-DPYBIND11_STDLIB=\"_libstdcpp\"' -ccbin /usr/bin/gcc",
    # flash-attn 3, mamba, apex, DeepSpeed, xformers
    "--ptxas-options=--verbose,--register-usage-level=5,--warn-on-local-memory-usage -lineinfo"
    " --resource-usage --ftemplate-backtrace-limit=0 --split-compile=4 --ptxas-options=-O2"
    " -maxrregcount=50 --ftz=false -allow-unsupported-compiler --threads=8 -Xfatbin -compress-all"
    " -Xcudafe --diag_suppress=base_class_has_different_dll_interface -Xptxas -v -rdc=true"
    " --ptxas-options=-allow-expensive-optimizations=true",
    # CMake, meson
    "-forward-unknown-to-host-compiler -isystem=/i -isystem /j -Xcompiler=-fPIC -Wall -x cu"
    " '--generate-code=arch=compute_90,code=[compute_90,sm_90]' -MD -MT a.o -MF a.o.d"
    " -Xcompiler=-Wall,-Winvalid-pch,-Wextra '-Xcompiler=-Wp\\,-D_FORTIFY_SOURCE=2'",
]
UNSAFE_HOST_OPTIONS = """--coverage -ftest-coverage -fprofile-use -fprofile-arcs -gsplit-dwarf
    -save-temps --save-temps -fstack-usage -fdump-tree-all -fplugin=a.so -specs=a --specs=a @a
    -Wa,-adhln=a -Wa,--MD,a -Wa,-I. -Wa,@a -Wp,-MD,a -Wp,-MMD,a -Wp,@a -fopt-info=a -time -v -H -I-
    -fsanitize-ignorelist=a -ftime-report -fdiagnostics-format=json-file -B/usr/bin -iprefix/a
    -fmodules-ts -fnew-in-gcc-99 -xassembler -I=a -include-pch -mllvm -fcompare-debug""".split()
UNSAFE_NVCC_OPTIONS = """--keep --save-temps -time=a -v -odir=a -ldir=a -arch=native -noprof
    --fdevice-time-trace=a -Xptxas=-o=a -Xptxas=-v,--options-file=a -Xcudafe=--xref=a -Xcicc=-O1
    -Xfatbin=--create=a -optf=missing -DA=$HOME -Xcompiler=-MD -Xcompiler=-O2;id --source-in-ptx
    --new-in-cuda-99""".split()


@pytest.fixture(scope="module")
def nvcc():
    return option_table(subprocess.check_output([tools.CUDA / "bin/nvcc", "--help"], text=True))


def test_the_lines_of_real_packages_are_safe(nvcc, tmp_path):
    conda = write(tmp_path / "compiler_compat/ld").parent
    for text in [*REAL_HOST_LINES, f"-pthread -B {conda}"]:
        line = gcc_options.read_command([*shlex.split(text), "-c", "a.c", "-o", "a.o"], "a.c")
        assert "a.c" in line.preprocessing and "a.o" not in line.preprocessing
    for text in REAL_NVCC_LINES:
        line = nvcc_options.read_command([*shlex.split(text), "-c", "a.cu"], "a.cu", nvcc, {})
    assert line.folders == ["/i", "/j"] and line.macros == ["_FORTIFY_SOURCE=2"]


def is_safe(read, *arguments):
    try:
        return bool(read(*arguments))
    except NotRepeatable:
        return False


def test_an_unsafe_option_is_found_wherever_it_stands(nvcc, tmp_path):
    assert not [o for o in UNSAFE_HOST_OPTIONS if is_safe(gcc_options.read_command, [o], "a.c")]
    forwarded = ["-Xcompiler=-O2," + option.replace(",", "\\,") for option in UNSAFE_HOST_OPTIONS]
    for option in [*UNSAFE_NVCC_OPTIONS, *forwarded]:
        file = write(tmp_path / "options", option.replace("\\", "\\\\"))
        places = [([option], {}), (["-optf", str(file)], {})]
        places += [([], {name: option}) for name in nvcc_options.FLAG_VARIABLES]
        for words, environ in places:
            assert not is_safe(nvcc_options.read_command, words, "a.cu", nvcc, environ), option


def test_the_options_in_a_file_or_a_variable_are_in_the_key(nvcc, tmp_path):
    def options(words, **environ):
        return nvcc_options.read_command(words, "a.cu", nvcc, environ).options

    file = str(write(tmp_path / "options", "-DV=1"))
    assert options(["-DV=1"]) == options(["-optf", file]) == options([], NVCC_APPEND_FLAGS="-DV=1")
    assert options(["-DV=1"]) != options(["-DV=2"])


@pytest.mark.parametrize(
    ("text", "is_seen"),
    [
        ('asm(".INCBIN \\"a\\"");', False),
        ('asm(".text\\n.include \\"a.s\\"");', False),
        ('#define A(f) asm(".include " #f)', False),
        ("# embed <a>", False),
        ("char *t = __TIME\\\nSTAMP__;", False),
        ("#define HAS __has_include\n#if HAS(NAME)", False),
        ("#if defined(__has_include) && __has_include(<a>)", True),
        ("options.include = 1; S s = {.include = 1}; a.include (b);", True),
    ],
)
def test_inputs_that_no_list_shows_are_found_in_the_text(text, is_seen):
    assert is_safe(source_text.scan, {"a.h": text.encode()}) == is_seen


def test_each_spelling_of_an_include_is_read():
    text = b'# /**/ include"a"\n%:include_next <b>\n#inc\\\nlude <c>\n#include D\n#define D "d.h"'
    found = source_text.scan({"f": text})
    assert (found.names, found.quoted) == ({"a", "b", "c"}, {"f": {"a"}})
    assert (found.computing, found.in_macros) == ({"f"}, {"d.h"})


@settings(max_examples=15, derandomize=True, deadline=None)
@given(st.lists(st.text("ab #$é", min_size=1, max_size=60), min_size=2, max_size=2, unique=True))
def test_a_moved_depfile_is_the_one_that_gcc_writes_there(tmp_path_factory, names):
    def listing(folder):
        source = write(folder / "a.c", '#include "b.h"\n#include <stdint.h>\n#include "c.h"\n')
        write(folder / "b.h"), write(folder / "c.h")
        argv = ["gcc", "-M", "-MP", "-MQ", folder / "a.o", source]
        return subprocess.check_output(argv, encoding="utf-8")

    old, new = (tmp_path_factory.getbasetemp() / f"moved-{name}" for name in names)
    then, now = Roots({"src": str(old)}), Roots({"src": str(new)})
    moved = depfile.rename(listing(old), "gcc", lambda path: now.actual(then.stable(path)))
    assert moved == listing(new)


def test_the_store_keeps_below_its_limit_and_drops_what_was_used_longest_ago(tmp_path):
    limit, faults = 200_000, []
    store = Store(str(tmp_path), [], limit, faults.append)
    for number in range(60):
        store.add(f"{number:040}", "v", {"number": number}, os.urandom(10_000))
        for path in tmp_path.glob(f"v2/*/{number:040}.v"):
            os.utime(path, (number, number))
        for entry in store.entries(f"{0:040}"):
            store.mark_as_used(entry)
        assert sum(path.stat().st_size for path in tmp_path.glob("v2/*/*")) <= limit
    kept = [entry.description["number"] for n in range(60) for entry in store.entries(f"{n:040}")]
    assert kept[0] == 0 and kept[1:] == list(range(61 - len(kept), 60)) and len(kept) > 10
    assert not faults
