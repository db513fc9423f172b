"""Cleaning nvcc's flags, checked against the real nvcc."""

import ast
import json
import shlex
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cudabuild._runtime.rewrite import gencode, nvcc_flags
from cudabuild._runtime.rewrite.arguments import flatten, split_options, split_response_file
from cudabuild._runtime.rewrite.nvcc_line import parse
from cudabuild._toolchain.cuda.toolkit import option_table

from support import tools
from support.shell import Shell, gpu_code, run_paths

OWN = [
    *"-Wreorder -Wno-deprecated-gpu-targets -m64 -ftz=true -O3 -g -G -lineinfo -fmad=false".split(),
    *"-maxrregcount=64 -gencode=arch=compute_80,code=sm_80 -DX=-Wall -I-fopenmp -fatbin -w".split(),
    *("-Werror all-warnings", "-Werror=reorder", "-Xcompiler -Wall", "-Xptxas -O3", "-o -Wall"),
    *("-Xcudafe --diag_suppress=1", "-Xfatbin -compress-all", "-MF -fPIC", "--threads 4", "-t4"),
]
HOST = "-Wall -Wno-reorder -fopenmp -fPIC -march=native -pthread -Werror=format -Os -g0".split()


@pytest.fixture(scope="module")
def table():
    return option_table(subprocess.check_output([tools.NVCC, "--help"], text=True))


@pytest.fixture(scope="module")
def active(tmp_path_factory):
    shell = Shell(tmp_path_factory.mktemp("nvcc")).with_toolkit()
    shell.venv()
    shell.activate("--arch", "86", "--no-object-cache")
    tools.write(shell.folder / "a.cu", "__global__ void kernel() {}\nint main() {}\n")
    return shell


def cleaned(words, table, strip=False):
    return flatten(nvcc_flags.forward_host_flags(parse(words, table), strip, []))


def printed(shell, program, line, **variables):
    return shlex.split(
        shell.run(program, *shlex.split(line), CUDABUILD_SHIM_PRINT=1, **variables).stdout
    )[1:]


@given(st.lists(st.sampled_from(OWN + HOST)))
def test_only_host_options_change(table, options):
    words = " ".join(options).split()
    assert (
        cleaned(words, table)
        == " ".join(f"-Xcompiler {o}" if o in HOST else o for o in options).split()
    )
    assert cleaned(words, table, strip=True) == " ".join(o for o in options if o in OWN).split()


@given(st.lists(st.sampled_from(OWN + HOST) | st.text(max_size=6)))
def test_any_line_parses_whole_and_cleans_once(table, words):
    assert flatten(parse(words, table)) == words
    once = cleaned(words, table)
    assert cleaned(once, table) == once


@settings(max_examples=15)
@given(st.text("ab ,'\"\\$`;&*(", min_size=1, max_size=8))
def test_a_forwarded_value_reaches_the_host_compiler_unchanged(table, tmp_path_factory, value):
    folder = tmp_path_factory.mktemp("host")
    spy = (
        '#!/bin/sh\nfor a; do case $a in -fmark=*) printf %s "$a" >seen; '
        'exit;; esac; done; exec g++ "$@"\n'
    )
    tools.write(folder / "g++", spy, executable=True)
    tools.write(folder / "a.cpp")
    words = cleaned(["-ccbin", "./g++", "-c", "a.cpp", f"-fmark={value}"], table)
    subprocess.run([tools.NVCC, *words], cwd=folder, capture_output=True)
    assert (folder / "seen").read_text() == f"-fmark={value}"


@pytest.mark.parametrize(
    "text", ['-DA="x y" -DB=\\"q\\"', "-DC='z'\r\n-Xcompiler -fa=b\\\\,c", '-I"a b" -DD=a\\ b']
)
def test_options_files_are_split_as_nvcc_splits_them(shell, text):
    tools.write(shell.folder / "options", text)

    def commands(*words):
        said = shell.run(tools.NVCC, "--dryrun", "-c", "a.cpp", *words).stderr
        return said.splitlines()[-1]

    assert commands(*split_options(text)) == commands("-optf", "options")


def test_nvcc_accepts_what_it_refused(active):
    tools.write(active.folder / "more.rsp", '-Wextra "-DTEXT=a b"\n')
    flags = [
        *HOST,
        "-Werror",
        "-std=gnu++14",
        "-std=gnu++17",
        "-Wl,-z,now",
        "--options-file",
        "more.rsp",
    ]
    flags += ["-ccbin", "gcc", "-ccbin=g++", "-isystem/opt", "--param", "max-inline-insns-auto=9"]
    assert "nvcc fatal" in active.run(tools.NVCC, *flags, "a.cu", status=1).stderr
    done = active.run("nvcc", *flags, "a.cu", "-o", "made", NVCC_APPEND_FLAGS="-Wshadow")
    assert "forwarded -Wshadow" in done.stderr
    assert "NOW" in active.run("readelf", "-d", "made").stdout


def test_a_clean_line_is_passed_on_as_it_came(active):
    tools.write(active.folder / "clean.rsp", "-O2")
    line = "-c a.cu -optf clean.rsp -Werror all-warnings -std=c++17 -Xcompiler=-Wall,-fPIC"
    assert printed(active, "nvcc", line) == line.split()
    assert printed(active, "nvcc", "--version -Wall") == ["--version", "-Wall"]


def test_whole_archive_keeps_its_library(active):
    tools.write(active.folder / "unused.c", "int unused_symbol;\n")
    active.run("sh", "-c", "gcc -c unused.c && ar rc libunused.a unused.o")
    active.run(
        "nvcc",
        "a.cu",
        "-Wl,--whole-archive",
        "libunused.a",
        "-Wl,--no-whole-archive",
        "-o",
        "whole",
    )
    assert "unused_symbol" in active.run("nm", "whole").stdout


@pytest.mark.parametrize(
    ("text", "flags", "is_raised"),
    [
        ("#include <torch/extension.h>", "", True),
        ('#include "own.h"', "", True),
        ('int a;\n#define NAME "own.h"\n#include NAME', "", True),
        ("#ifdef WITH\n#include <c10/core/Device.h>\n#endif", "-DWITH", True),
        ("", "-include own.h", True),
        ("#ifdef WITH\n#include <c10/core/Device.h>\n#endif", "", False),
        ("// #include <torch/extension.h>\n#include <fp16/bitcasts.h>", "", False),
    ],
)
def test_the_standard_is_raised_only_for_a_file_that_reads_torch(active, text, flags, is_raised):
    tools.write(active.folder / "own.h", "#pragma once\n#include <ATen/ATen.h>\n")
    tools.write(active.folder / "b.cpp", text + "\n")
    line = f"-c b.cpp -I{tools.TORCH_SITE}/torch/include {flags}"
    year = 20 if is_raised else 17
    assert f"-std=c++{year}" in printed(active, "nvcc", f"{line} -std=c++17")
    assert f"-std=gnu++{year}" in printed(active, active.env["CXX"], f"{line} -std=gnu++17")
    assert "-std=c++23" in printed(active, active.env["CXX"], f"{line} -std=c++23")


@given(st.lists(st.text("ab '\"\\\n", max_size=5)))
def test_a_response_file_gives_back_the_words_that_were_quoted_into_it(words):
    quoted = ['"' + word.replace("\\", "\\\\").replace('"', '\\"') + '"' for word in words]
    assert split_response_file(" ".join(quoted)) == words


def test_only_an_extension_gets_the_interpreters_optimisation_back(active):
    assert "CFLAGS" not in active.json("env", CFLAGS="-g")["env"]
    for_extension = active.json("env", "flash-attn", CFLAGS="-g")["env"]["CFLAGS"]
    assert "-O" in for_extension and for_extension.endswith(" -g")


def test_only_the_interpreters_debug_flag_is_dropped(active):
    own = " ".join(json.loads(active.env["CUDABUILD_SHIM"])["interpreter_cflags"])
    assert "-g" not in printed(active, active.env["CXX"], f"{own} -c a.cpp")
    assert "-g" in printed(active, active.env["CXX"], f"{own} -c a.cpp -g")
    assert "-g" in printed(active, active.env["CXX"], f"{own} -c a.cpp -gsplit-dwarf")
    assert "-g" in printed(active, active.env["CXX"], "-O2 -g -c a.cpp")
    assert (
        json.loads(active.json("env", CXXFLAGS="-O2 -g")["env"]["CUDABUILD_SHIM"])[
            "interpreter_cflags"
        ]
        == []
    )


@pytest.mark.parametrize(
    ("code", "gpu", "runs"),
    [
        *[
            ("sm_80", 86, True),
            ("sm_86", 80, False),
            ("sm_80", 90, False),
            ("compute_75", 120, True),
        ],
        *[
            ("sm_90a", 90, True),
            ("compute_90a", 100, False),
            ("sm_100f", 103, True),
            ("sm_100a", 103, False),
        ],
    ],
)
def test_which_code_runs_where(code, gpu, runs):
    assert gencode.runs_on(code, gpu) is runs


@pytest.fixture(scope="module")
def torch_requirements():
    """torch's own tables of which GPU runs which binary code, without importing torch."""
    names = {}
    for node in ast.parse((tools.TORCH_SITE / "torch/cuda/__init__.py").read_text()).body:
        name = getattr(node, "name", "") or getattr(getattr(node, "target", None), "id", "")
        if name.startswith(("_Compat", "DEVICE_REQUIREMENT")):
            exec("from __future__ import annotations\n" + ast.unparse(node), names)
    return {
        (13, 0): names["DEVICE_REQUIREMENT"],
        (13, 2): names["DEVICE_REQUIREMENT_POST_JETSON_SBSA_UNIFICATION"],
    }


def test_binary_code_runs_where_torch_says(torch_requirements):
    for cuda, requirements in torch_requirements.items():
        assert len(requirements) >= 20
        for built, gpus in requirements.items():
            for gpu in requirements:
                assert gencode.runs_on(f"sm_{built}", gpu, cuda) == (gpu in gpus), (built, gpu)


NUMBERS = st.sampled_from([75, 80, 86, 87, 89, 90, 100, 103, 110, 120, 121])


@given(
    st.lists(st.tuples(st.sampled_from(["sm", "compute"]), NUMBERS)), st.lists(NUMBERS, min_size=1)
)
def test_narrowing_keeps_what_a_gpu_could_load(table, torch_requirements, entries, gpus):
    """Binary code is judged by torch's tables. PTX loads on its own GPU and every later one."""

    def loads(kind, number, gpu):
        if kind == "compute":
            return number <= gpu
        return any(gpu in tables[number] for tables in torch_requirements.values())

    def words(entries):
        codes = [f"-gencode=arch=compute_{n},code={kind}_{n}" for kind, n in entries]
        return ["-O3", *codes, "a.cu"]

    usable = [entry for entry in entries if any(loads(*entry, gpu) for gpu in gpus)]
    changes = []
    kept = gencode.narrow(parse(words(entries), table), gpus, changes)
    assert flatten(kept) == words(usable or entries)
    assert bool(changes) == (0 < len(usable) < len(entries))


@pytest.mark.parametrize(
    ("flags", "listed", "codes"),
    [
        ("-march=x86-64", "8.6", {"sm_86"}),
        ("-I/research", "8.0 8.6+PTX", {"sm_80", "sm_86", "compute_86"}),
        ("-arch=sm_80", "8.6", {"sm_80", "compute_80"}),
    ],
)
def test_a_flag_that_holds_arch_costs_an_extension_no_gpu(active, flags, listed, codes):
    line = ["-DTORCH_EXTENSION_NAME=a", flags, "-c", "a.cu", "-o", "extension.o"]
    active.run("nvcc", *line, TORCH_CUDA_ARCH_LIST=listed)
    assert gpu_code(active.folder / "extension.o") == codes


def test_compile_and_device_link_are_narrowed_alike(active):
    codes = [f"-gencode=arch=compute_{n},code=sm_{n}" for n in (75, 80, 90)]
    active.run("nvcc", *codes, "-dc", "a.cu", "-o", "rdc.o")
    active.run("nvcc", *codes, "-dlink", "rdc.o", "-o", "linked.o")
    assert gpu_code(active.folder / "rdc.o") == gpu_code(active.folder / "linked.o") == {"sm_80"}


def test_no_run_path_leads_to_a_view(active):
    view = active.env["CUDA_HOME"]
    tools.write(active.folder / "main.c", "int main(void) {}\n")
    paths = [f"-Wl,-rpath,{view}/lib64:/kept", "-Wl,-rpath", f"-Wl,{view}/lib64/stubs"]
    active.run(active.env["CC"], "main.c", *paths, "-lcudart", "-lcuda", "-o", "main")
    assert run_paths(active.folder / "main") == ["/kept", str(tools.CUDA / "lib")]
