"""Running nvcc's steps leaves what nvcc leaves, and each step's cache serves other builds."""

import os
import pty
import re
import shutil
import subprocess

import pytest
from elftools.elf.elffile import ELFFile

from support.shell import CUDABUILD
from support.tools import write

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
    assert left == build_plainly(shell, project, f"{line} {SM_80}")
    assert all(word in left["stderr"] for word in ("nvcc warning", "#177-D", "ptxas info", "-Wun"))
    assert SIDE_BY_SIDE in changes and not reused(changes)

    left, changes = build(shell, project, f"{line} {SM_80} {SM_100}")
    assert left == build_plainly(shell, project, f"{line} {SM_80} {SM_100}")
    assert reused(changes) == {"cudafe++": 1, "cicc": 1, "ptxas": 1}

    left, changes = build(shell, project, f"{line} {SM_100}")
    assert reused(changes) == {"cudafe++": 1, "cicc": 1, "ptxas": 1}
    assert left["status"] == "0\n"


@pytest.mark.parametrize(
    "text",
    [
        '#ifndef __CUDA_ARCH__\n#include "missing.h"\n#endif',
        "__global__ void k() { int unused; }\n#if __CUDA_ARCH__ == 800\nerror\n#endif",
        '__global__ void k() { asm volatile("nonsense;"); }',
    ],
    ids=["preprocessor", "cicc", "ptxas"],
)
def test_a_failure_is_nvccs(shell, project, text):
    write(project / "a.cu", text + "\n")
    left, _ = build(shell, project, f"a.cu -MD {SM_80} {SM_90}")
    assert left["status"] != "0\n"
    assert left == build_plainly(shell, project, f"a.cu -MD {SM_80} {SM_90}")


def test_two_objects_from_the_same_cached_steps_can_be_linked(shell, project):
    write(project / "a.cu", ALL_INTERNAL)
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


def test_a_change_to_the_host_code_keeps_ptxas_work_and_one_to_a_kernel_does_not(shell, project):
    def reuses(kernel, host):
        write(project / "a.cu", f"__global__ void k(int *p) {{ *p = {kernel}; }}\nint h = {host};")
        return reused(build(shell, project, f"a.cu {SM_90}")[1])

    assert [reuses(1, 1), reuses(1, 2), reuses(2, 2)] == [{}, {"ptxas": 1}, {}]


def test_a_kernel_that_names_its_folder_is_compiled_again_in_another(shell, project):
    write(project / "a.cu", "__global__ void k(int *p) { *p = sizeof(__FILE__); }")
    build(shell, project, f"$PWD/a.cu {SM_90}")
    copy = shutil.copytree(project, shell.folder / "copy")
    assert not reused(build(shell, copy, f"$PWD/a.cu {SM_90}")[1])


def test_thrusts_namespace_follows_the_architectures(shell, project):
    text = "#include <thrust/detail/config.h>\nTHRUST_NAMESPACE_BEGIN struct pair { int a; };"
    text += " THRUST_NAMESPACE_END\n__global__ void k(thrust::pair *p) { p->a = 1; }\n"
    write(project / "a.cu", text)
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


def test_a_terminal_gets_colours(shell, project):
    write(project / "a.cu", "__global__ void k() { nonsense; }")
    ours, theirs = pty.openpty()
    environ = {**shell.env, "TERM": "xterm"}
    subprocess.run([CUDABUILD, "nvcc", "-c", "a.cu"], cwd=project, env=environ, stderr=theirs)
    os.close(theirs)
    assert re.search(rb"\x1b\[[\d;]+merror", os.read(ours, 1 << 16))
