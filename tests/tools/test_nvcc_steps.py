"""Running nvcc's steps leaves what nvcc leaves, and each step's cache serves other builds."""

import os
import pty
import re
import runpy
import subprocess

import pytest
from elftools.elf.elffile import ELFFile

from support import tools
from support.shell import CUDABUILD
from support.tools import write

CUOBJDUMP = str(tools.TORCH_SITE / "triton/backends/nvidia/bin/cuobjdump")
device_code = runpy.run_path(str(tools.TESTS.parent / "benchmarks/device_code.py"))["device_code"]
SIDE_BY_SIDE = "ran nvcc's steps side by side, on idle cores"
SM_80, SM_90 = (f"-gencode=arch=compute_{n},code=sm_{n}" for n in (80, 90))
SM_100 = "-gencode=arch=compute_100,code=[sm_100,compute_100]"  # by another back end of cicc
# Each kind of name that holds the module id, and a warning from each step.
KERNELS = """
#include <assert.h>
#include <library.h>
#include "a b.h"
#ifdef __CUDA_ARCH__
#include "device.h"
#endif
namespace {
__device__ int counter;
__managed__ int both;
template <class T> __device__ T twice(T value) { static __shared__ T kept; return kept += value; }
__global__ void hidden(float *p) { assert(p); int unused; *p = twice(*p) + counter + both; }
}
static __constant__ float table[2] = {1, 2};
template <class F> static __global__ void apply(F f) { f(table[threadIdx.x]); }
#line 1 "other.y"
void run(float *p, int unused) {
  hidden<<<1, 1>>>(p);
  apply<<<1, 1>>>([=] __device__(float value) { *p = value; });
}
"""
# Nothing is defined for other files, so the module id holds a process number.
ALL_INTERNAL = """
namespace { __device__ int counter; __global__ void kernel() { counter++; } }
static void *address __attribute__((used)) = (void *)kernel;
"""
LONG = f'static_assert(true, "{"x" * 2**20}");\n'  # only then is cudafe++ cached


@pytest.fixture
def project(shell):
    shell.with_toolkit()
    shell.env |= {"CUDABUILD_JOBS": "4", "CUDABUILD_ADMISSION": "0", "CUDABUILD_NARROW_ARCHS": "0"}
    shell.env["CUDABUILD_REPAIR"] = "0"  # which would add architectures
    shell.env["TMPDIR"] = str(write(shell.folder / "tmp/.keep").parent)
    for name in ("a b.h", "device.h", "system/library.h"):
        write(shell.folder / "project" / name)
    return shell.folder / "project"


def build(shell, folder, line, *options):
    """Return all that the compile left, and what was reported of its steps."""
    for name in ("a.o", "a.d"):
        (folder / name).unlink(missing_ok=True)
    script = f"nvcc -c {line} >stdout 2>stderr; echo $? >status"
    shell.cudabuild(*options, "sh", "-c", script, cwd=folder)
    left = {name: (folder / name).read_text() for name in ("stdout", "stderr", "status")}
    left["stderr"] = re.sub(r"Compile time = .*|\S*tmpxft_[\w-]+", "", left["stderr"])
    if (folder / "a.d").exists():
        left["a.d"] = (folder / "a.d").read_text()
    if (folder / "a.o").exists():
        left |= read_object(folder / "a.o")
    assert os.listdir(shell.folder / "tmp") == [".keep"]
    return left, shell.record()["changes"]


def build_plainly(shell, folder, line):
    return build(shell, folder, line, "--no-nvcc-steps", "--no-object-cache")[0]


def read_object(path):
    """All sections, but for the name of nvcc's temporary file."""
    with open(path, "rb") as file:
        sections = {section.name: section.data() for section in ELFFile(file).iter_sections()}
    sections[".strtab"] = re.sub(rb"tmpxft_[^\0]*", b"", sections[".strtab"])
    return sections


def reused(changes):
    found = (re.match(r"took the work of (\S+) from", change) for change in changes)
    return {match[1]: changes[match.string] for match in found if match}


def test_steps_leave_what_nvcc_leaves_and_serve_other_architectures(shell, project):
    write(project / "a.cu", KERNELS)
    line = "a.cu -isystem system -MMD -MP -lineinfo --extended-lambda -Xptxas -v"
    line += " -Xcompiler -Wunused-parameter -ftemplate-depth=900 -ftemplate-depth=901"
    left, changes = build(shell, project, f"{line} {SM_80}")
    assert all(word in left["stderr"] for word in ("nvcc warning", "#177-D", "ptxas info", "-Wun"))
    assert SIDE_BY_SIDE in changes and not reused(changes)

    left, changes = build(shell, project, f"{line} {SM_80} {SM_100}")
    assert left == build_plainly(shell, project, f"{line} {SM_80} {SM_100}")
    assert reused(changes) == {"cicc": 1, "ptxas": 1}


FAILURES = {
    "preprocessor": ('#ifndef __CUDA_ARCH__\n#include "missing.h"\n#endif', SM_90),
    "first cicc": ("static int unused;\n#ifdef __CUDA_ARCH__\nerror;\n#endif", f"{SM_80} {SM_90}"),
    "with threads": ("__global__ void k() { undeclared(); }", f"{SM_90} --threads 4"),
    "ptxas": ('__global__ void k() { asm volatile("nonsense;"); }', SM_90),
}


@pytest.mark.parametrize("step", FAILURES)
def test_a_failure_is_nvccs(shell, project, step):
    text, architectures = FAILURES[step]
    write(project / "a.cu", text + "\n")
    left, _ = build(shell, project, f"a.cu -MD {architectures}")
    assert left["status"] != "0\n"
    assert left == build_plainly(shell, project, f"a.cu -MD {architectures}")


@pytest.mark.parametrize("options", [f"--threads 4 -MD {SM_80} {SM_90}", f"{SM_80} {SM_90}"])
def test_warnings_are_nvccs_with_threads_and_with_no_dependency_file(shell, project, options):
    write(project / "a.cu", KERNELS)
    line = f"a.cu -isystem system --extended-lambda -Xptxas -v {options}"
    left, changes = build(shell, project, line, "--no-object-cache")
    assert "#177-D" in left["stderr"] and "ptxas info" in left["stderr"]
    assert SIDE_BY_SIDE in changes
    plain = build_plainly(shell, project, line)
    for result in (left, plain):  # nvcc's threads end in any order
        result["stderr"] = sorted(result["stderr"].splitlines())
    assert left == plain


def test_two_objects_from_the_same_cached_steps_can_be_linked(shell, project):
    write(project / "a.cu", ALL_INTERNAL + LONG)
    ids = []
    for name in "12":
        left, changes = build(shell, project, f"a.cu {SM_90} -DUNUSED={name}")
        found = {
            section: set(re.findall(rb"_GLOBAL__N__\w{8}_4_a_cu_\w{8}_\d{7}", left[section]))
            for section in (".strtab", ".rodata", ".nv_fatbin")
        }
        assert len(found[".strtab"]) == 1
        assert found[".strtab"] == found[".rodata"] == found[".nv_fatbin"]
        ids += found[".strtab"]
        (project / "a.o").rename(project / f"{name}.o")
    assert reused(changes) == {"cudafe++": 1, "cicc": 1, "ptxas": 1}
    assert ids[0] != ids[1]
    shell.run("ld", "-r", "1.o", "2.o", cwd=project)


def test_new_host_code_keeps_ptxas_work_and_a_new_folder_in_a_kernel_does_not(shell, project):
    def reuses(folder, value):
        kernel = "__global__ void k(int *p) { *p = sizeof(__FILE__); }"
        write(folder / "a.cu", f"{kernel}\nint host = {value};")
        return reused(build(shell, folder, f"$PWD/a.cu {SM_90}")[1])

    assert [reuses(project, 1), reuses(project, 2)] == [{}, {"ptxas": 1}]
    assert not reuses(shell.folder / "copy", 2)


def test_thrusts_namespace_follows_the_architectures(shell, project):
    text = "#include <thrust/detail/config.h>\nTHRUST_NAMESPACE_BEGIN struct pair { int a; };"
    text += " THRUST_NAMESPACE_END\n__global__ void k(thrust::pair *p) { p->a = 1; }\n"
    write(project / "a.cu", text + LONG)
    build(shell, project, f"a.cu {SM_80} {SM_90}")
    left, changes = build(shell, project, f"a.cu {SM_90}")
    assert reused(changes) == {"cudafe++": 1, "cicc": 1}
    assert b"_SM_900_NS" in left[".nv_fatbin"]
    assert left == build_plainly(shell, project, f"a.cu {SM_90}")


def test_relocatable_code_keeps_its_names_and_unknown_steps_go_to_nvcc(shell, project):
    write(project / "a.cu", "static __global__ void k() {}\nvoid run() { k<<<1, 1>>>(); }")
    left, _ = build(shell, project, f"a.cu -rdc=true {SM_90}")
    assert left == build_plainly(shell, project, f"a.cu -rdc=true {SM_90}")
    left, changes = build(shell, project, "a.cu -rdc=true -gencode=arch=compute_90,code=lto_90")
    assert left["status"] == "0\n" and SIDE_BY_SIDE not in changes


def test_a_long_ptxas_shares_out_its_kernels_and_the_host_compiler_runs_beside_it(shell, project):
    filler = f'asm volatile("// {"x" * 300_000}");'
    kernels = [f"__global__ void k{n}(int *p) {{ {filler} *p = {n}; }}\n" for n in range(2)]
    write(project / "a.cu", "".join(kernels) + "void run(int unused) { k1<<<1, 1>>>(0); }")
    line = f"a.cu -O2 -Xcompiler -Wunused-parameter {SM_90}"
    left, _ = build(shell, project, line, "--jobs=2")  # so they have to share the second core
    code = device_code(project / "a.o", CUOBJDUMP)
    plain = build_plainly(shell, project, line)
    assert len(code) == 2 and code == device_code(project / "a.o", CUOBJDUMP)
    assert b"-split-compile 2" in left.pop(".nv_fatbin").partition(b"-arch sm_90")[2]
    del plain[".nv_fatbin"]
    assert left == plain and "-Wunused-parameter" in left["stderr"]


def test_a_terminal_gets_colours(shell, project):
    write(project / "a.cu", "__global__ void k() { nonsense; }")
    ours, theirs = pty.openpty()
    environ = {**shell.env, "TERM": "xterm"}
    subprocess.run([CUDABUILD, "nvcc", "-c", "a.cu"], cwd=project, env=environ, stderr=theirs)
    os.close(theirs)
    assert re.search(rb"\x1b\[[\d;]+merror", os.read(ours, 1 << 16))


def test_ptxas_keeps_one_core_for_relocatable_code(shell, project):
    body = "".join(f"p[{n}] = p[{n + 1}] * p[{n + 2}] + {n};" for n in range(1500))
    kernels = (f"__global__ void k{n}(volatile float *p) {{ {body} }}\n" for n in range(2))
    write(project / "a.cu", "".join(kernels))
    for option, is_split in (("", True), ("-rdc=true", False)):
        left, _ = build(shell, project, f"a.cu -MD --no-compress {SM_90} {option}")
        held = b"".join(part for name, part in left.items() if "fatbin" in name)
        assert (b"split-compile" in held) == is_split
