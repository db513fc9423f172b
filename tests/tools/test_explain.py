"""Failures made with the real tools, and the lines of those that this machine cannot make."""

import sys

import pytest

from support import tools
from support.tools import write

NVCC, PYTHON = tools.NVCC, tools.TORCH_PYTHON
TORCH = f"-I{tools.TORCH_SITE}/torch/include"
LOAD = "python3 -c 'import ctypes; ctypes.CDLL(\"./a.so\")'"


def needing(soname):
    return (
        f"gcc -shared -xc /dev/null -o libx.so -Wl,-soname,{soname}; "
        f"gcc -shared a.cpp -Wl,--no-as-needed libx.so -o a.so; {LOAD}"
    )


def versioned(version):
    script = (
        f"echo '{version} {{ *; }};' >v; echo 'int f(){{}}' | gcc -shared -xc - "
        f"-o libx.so -Wl,-soname,libstdc++.so.6,--version-script=v"
    )
    return f"{script}; gcc -shared a.cpp libx.so -o a.so; {LOAD}"


CALLS_F = 'extern "C" int f(); int g() { return f(); }'
REAL = [
    ("missing-header", "#include <cudnn.h>", "g++ -c a.cpp"),
    ("missing-python-headers", "#include <Python.h>", "g++ -c a.cpp"),
    ("missing-system-package", "#include <cstdlib>", "g++ -isystem /usr/include -c a.cpp"),
    ("cccl-moved", "#include <thrust/sort.h>", "g++ -c a.cpp"),
    ("missing-library", "", "g++ a.cpp -lcurand"),
    ("missing-library", "", needing("libnccl.so.2")),
    ("driver-library-missing", "", "g++ a.cpp -lcuda"),
    ("unknown-nvcc-option", "", f"{NVCC} -Wall -c a.cu"),
    ("unknown-nvcc-option", "", f"{NVCC} -Werror=format -c a.cu"),
    ("compiler-too-new", "", f"{NVCC} -Xcompiler -U__GNUC__,-D__GNUC__=99 -E a.cu >/dev/null"),
    ("compiler-too-old", "", "g++-11 -std=c++26 -c a.cpp"),
    ("no-compiler", "", "PATH=/none g++ -c a.cpp"),
    ("cxx-standard", "#include <ATen/ATen.h>", f"g++ -std=c++17 -Wfatal-errors {TORCH} -c a.cpp"),
    ("arch-unsupported", "", f"{NVCC} -arch=sm_60 -c a.cu"),
    (
        "arch-too-old-for-code",
        '__global__ void k() { asm("griddepcontrol.wait;"); }',
        f"{NVCC} -c a.cu",
    ),
    ("removed-api", "texture<float, 2> t;", f"{NVCC} -c a.cu"),
    ("removed-api", "int f(cudaDeviceProp p) { return p.clockRate; }", f"{NVCC} -c a.cu"),
    ("removed-api", "void f() { cudaThreadSynchronize(); }", f"{NVCC} -c a.cu"),
    ("out-of-memory", "#include <regex>", "ulimit -v 70000; g++ -c a.cpp"),
    ("no-space", "int a;", "g++ -S a.cpp -o /dev/full"),
    (
        "no-network",
        "",
        "unshare -rn python3 -c 'import socket; socket.create_connection((\"127.0.0.1\", 9))'",
    ),
    ("build-isolation", "", "python3 -S -c 'import torch'"),
    ("missing-build-requirement", "", "python3 -S -c 'import psutil'"),
    ("no-toolkit", "", "nvcc -c a.cu"),
    ("bad-cuda-home", "", ":/opt/cuda/bin/nvcc -c a.cu"),
    ("dropped-pip-option", "", f"{PYTHON} -m pip install --global-option=build_ext a"),
    (
        "no-gpu-at-build",
        "",
        f"{PYTHON} -c 'from torch.utils.cpp_extension import _get_cuda_arch_flags as f; f()'",
    ),
    ("tool-too-old", "", "echo 'cmake_minimum_required(VERSION 99.0)' >CMakeLists.txt; cmake ."),
    ("incomplete-source", "", f"echo 'build a: phony b.cu' >build.ninja; {sys.prefix}/bin/ninja"),
    ("tool-missing", "", "PATH=/none cmake ."),
    ("cross-device-link", "", 'python3 -c \'import os; os.rename("a.cpp", "/dev/shm/a.cpp")\''),
    ("undefined-symbol", CALLS_F, f"gcc -shared a.cpp -o a.so; {LOAD}"),
    (
        "built-for-other-torch",
        "namespace c10 { int f(); } int g() { return c10::f(); }",
        f"gcc -shared a.cpp -o a.so; {LOAD}",
    ),
    (
        "cxx-abi",
        (
            "#include <string>\nnamespace c10 { int f(std::string&); "
            "} int g(std::string& s) { return c10::f(s); }"
        ),
        f"g++ -shared a.cpp -o a.so; {LOAD}",
    ),
    ("libstdcxx-too-old", CALLS_F, versioned("GLIBCXX_3.4.99")),
    ("glibc-too-old", CALLS_F, versioned("GLIBC_2.99")),
    ("built-for-other-cuda", "", needing("libcudart.so.11.0")),
    ("no-driver", "", needing("libcuda.so.1")),
    ("import-torch-first", "", needing("libc10.so")),
    ("built-for-other-cpu", "int main() { __builtin_trap(); }", "g++ a.cpp; ./a.out; true"),
    ("unknown", "int f() { return nothing; }", "g++ -fdiagnostics-color=always -c a.cpp"),
]
QUOTED = [
    (
        "no-kernel-image",
        "RuntimeError: CUDA error: no kernel image is available for execution on the device",
    ),
    ("driver-too-old", "CUDA error: CUDA driver version is insufficient for CUDA runtime version"),
    ("missing-library", "RuntimeError: cudnn shared object not found."),
    ("stub-driver", "Error 34: CUDA driver is a stub library"),
    ("out-of-memory", "slurmstepd: error: Detected 1 oom_kill event in StepId=7.batch."),
    (
        "time-limit",
        "slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2026-01-01 DUE TO TIME LIMIT ***",
    ),
    (
        "cuda-major-mismatch",
        "The detected CUDA version (11.8) mismatches the version that was used to compile",
    ),
    ("library-shadowed", "ImportError: libtorch_cuda.so: undefined symbol: ncclCommRegister"),
    (
        "cudnn-version-mix",
        "RuntimeError: cuDNN version incompatibility: PyTorch was compiled against (9, 1, 0)",
    ),
    ("compiler-unfit", "nvc++-Error-Unknown switch: -fwrapv"),
    (
        "conda-linker",
        "/env/compiler_compat/ld: /lib/libc.so.6: unknown type [0x13] section `.relr.dyn'",
    ),
    ("unknown", "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2 GiB"),
]


# The log does not say enough for a command: which package, which GPU, or how much time.
ONLY_ADVICE = {
    "built-for-other-cpu",
    "built-for-other-torch",
    "cxx-abi",
    "driver-too-old",
    "glibc-too-old",
    "import-torch-first",
    "no-kernel-image",
    "time-limit",
    "undefined-symbol",
    "unknown",
}


def cause(shell, log):
    return shell.json("explain", "-", input=log)["findings"][0]


def real_case(code, source, script):
    marks = [pytest.mark.namespaces] if script.startswith("unshare") else []
    return pytest.param(code, source, script, id=code, marks=marks)


@pytest.mark.parametrize(("code", "source", "script"), [real_case(*case) for case in REAL])
def test_real_failures(shell, code, source, script):
    for name in ("a.cpp", "a.cu"):
        write(shell.folder / name, source + "\n")
    log = shell.run("sh", "-c", f"exec 2>&1; {script}", status=None).stdout
    assert cause(shell, log)["code"] == code, log
    assert_fix_is_typed(shell, log, code)


@pytest.mark.parametrize(("code", "line"), QUOTED)
def test_quoted_failures(shell, code, line):
    assert cause(shell, line)["code"] == code
    assert_fix_is_typed(shell, line, code)


def assert_fix_is_typed(shell, log, code):
    """test_explain_fixes.py runs those that are commands."""
    fix = shell.typed_findings("explain", log=log)[code].fix
    assert fix.steps or fix.note
    assert fix.is_advice or code not in ONLY_ADVICE
