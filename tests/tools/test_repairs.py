"""Old sources build under today's tools, and stay as they are."""

import json
import shutil

import pytest

from support import tools
from support.shell import gpu_code, printed_fix
from support.tools import write

HEADER = "#pragma once\ninline float largest() { return FLT_MAX; }\n"
KERNEL = """#include "../include/old.h"
#include <cstdio>
template <int N> __global__ void add(float* x) { *x += N; }
template __global__ void add<3>(float*);
void launch(float* x);
int main(int count, char**) {
  if (count > 1) { launch(nullptr); cudaThreadSynchronize(); }
  std::bitset<4> bits(5);
  printf("%d %d %d", largest() > 1e38, int(bits.count()), __LINE__);
}
"""
CALLER = """template <int N> __global__ void add(float*);
void launch(float* x) { add<3><<<1, 1>>>(x); }
"""
MAKEFILE = """app: src/main.o src/caller.o
\tnvcc $^ -o app
%.o: %.cu
\tnvcc -arch=sm_52 -MMD -c $< -o $@
-include src/*.d
"""
GATED = """import os, subprocess, torch
from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension

os.environ["TORCH_CUDA_ARCH_LIST"] = "3.7+PTX;7.5"
tiny = CUDAExtension("tiny", ["binding.cpp", "kernel.cu"], include_dirs=["include"])
modules = [tiny] if torch.cuda.is_available() else []
if os.getenv("ASK"):
    query = ["nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader"]
    assert subprocess.check_output(query) == b"9.0\\n"
    assert torch.cuda.get_device_capability(0) == (9, 0)
setup(name="tiny", version="1", ext_modules=modules, cmdclass={"build_ext": BuildExtension})
"""
THC = """#include <ATen/ATen.h>
#include <THC/THC.h>
extern THCState* state;
float first(const at::Tensor& tensor) {
  AT_CHECK(tensor.defined(), "no tensor");
  CHECK_EQ(tensor.dim(), 1);
  THCudaCheck(cudaStreamSynchronize(THCState_getCurrentStream(state)));
  return AT_DISPATCH_ALL_TYPES_AND_HALF(tensor.type(), "first", [&] {
    return float(*tensor.data<scalar_t>()) + THCCeilDiv(3, 2);
  });
}
"""
CHANGED_CALLS = """#include <initializer_list>
#include <cuda.h>
#include <cuda_runtime.h>
#include <stdio.h>
int main() {
  cudaDeviceProp all[2], *first = all;
  for (int n : {0, 1}) cudaGetDeviceProperties(&all[n], n);
  CUdevprop other;
  other.clockRate = 7;
  printf("%d %d %d", all[1].clockRate, first->computeMode, other.clockRate);
  cudaMemPrefetchAsync(all, 1, 1);
  cudaMemAdvise(all, 1, cudaMemAdviseSetPreferredLocation, cudaCpuDeviceId);
  CUcontext context;
  return cuCtxCreate(&context, 4, int(1));
}
"""
# The real libraries answer only where there is a GPU.
TWO_GPUS = """#include <cuda.h>
#include <cuda_runtime_api.h>
#include <stdio.h>
cudaError_t show(cudaMemLocation at) {
  at.type == cudaMemLocationTypeHost ? printf("; host") : printf("; device %d", at.id);
  return cudaSuccess;
}
cudaError_t cudaGetDeviceCount(int* count) { *count = 2; return cudaSuccess; }
cudaError_t cudaGetDeviceProperties(cudaDeviceProp* its, int device) {
  *its = {};
  its->uuid.bytes[15] = device + 1;
  return cudaSuccess;
}
cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr which, int device) {
  *value = which * 1000 + device;
  return cudaSuccess;
}
cudaError_t cudaMemPrefetchAsync(const void*, size_t, cudaMemLocation at, unsigned, cudaStream_t) {
  return show(at);
}
cudaError_t cudaMemAdvise(const void*, size_t, cudaMemoryAdvise, cudaMemLocation at) {
  return show(at);
}
CUresult cuCtxCreate(CUcontext*, CUctxCreateParams*, unsigned flags, CUdevice device) {
  printf("; flags %u on %d", flags, device);
  return CUDA_SUCCESS;
}
"""


@pytest.fixture
def old(shell):
    shell.with_toolkit().env["CUDABUILD_ARCH"] = "90"
    shell.env["LIBRARY_PATH"] = f"{tools.CUDA}/lib"
    return shell


def nvcc(shell, *words, **options):
    return shell.cudabuild("nvcc", "-c", "a.cu", *words, **options).stderr


def test_an_old_program_builds_and_follows_its_files(old):
    files = {"include/old.h": HEADER, "src/main.cu": KERNEL, "src/caller.cu": CALLER}
    for name, text in {**files, "Makefile": MAKEFILE}.items():
        write(old.folder / name, text)
    refused = old.cudabuild("--no-repair", "make", status=2).stderr
    assert "sm_52" in refused and "repair:" not in refused

    said = old.cudabuild("make").stderr
    assert old.run("./app").stdout == "1 2 9"
    assert gpu_code(old.folder / "src/main.o") == {"sm_90"}
    for repair in ("<cfloat>", "<bitset>", "cudaDevice", "template-stub", "added sm_90"):
        assert any(repair in line for line in said.splitlines() if "repair: " in line)
    assert all((old.folder / name).read_text() == text for name, text in files.items())
    assert "repairs-v1" not in (old.folder / "src/main.d").read_text()
    assert "up to date" in old.cudabuild("make").stdout

    write(old.folder / "include/old.h", HEADER.replace("FLT_MAX", "FLT_MAX + mistake"))
    said = old.cudabuild("make", status=2).stderr
    assert f'{old.folder}/src/../include/old.h(2): error: identifier "mistake"' in said


def test_after_one_files_failure_the_next_gets_all_its_certain_repairs_at_once(old):
    noting = f'#!/bin/sh\necho "$*" >> calls\nexec {tools.CUDA}/bin/nvcc "$@"\n'
    old.env["PATH"] = (
        f"{write(old.folder / 'bin/nvcc', noting, executable=True).parent}:" + old.env["PATH"]
    )
    write(old.folder / "first.cu", "void f() { cudaThreadSynchronize(); }\n")
    both = "int g(cudaDeviceProp* its) { cudaThreadSynchronize(); return its->clockRate; }\n"
    write(old.folder / "second.cu", both)
    write(old.folder / "Makefile", "all:\n\tnvcc -c first.cu -o a.o\n\tnvcc -c second.cu -o b.o\n")
    old.cudabuild("--no-nvcc-steps", "make")
    calls = (old.folder / "calls").read_text()
    assert (calls.count("-o a.o"), calls.count("-o b.o")) == (2, 1)


def test_a_file_that_another_files_repair_would_break_is_compiled_as_it_is(old):
    write(old.folder / "first.cu", "void f() { cudaThreadSynchronize(); }\n")
    write(old.folder / "second.cu", "enum { cudaThreadSynchronize, other };\n")
    write(old.folder / "Makefile", "all:\n\tnvcc -c first.cu\n\tnvcc -c second.cu\n")
    old.cudabuild("make")
    assert (old.folder / "second.o").exists()


def test_lines_that_link_or_make_no_object_are_repaired_too(old):
    write(old.folder / "include/old.h", HEADER)
    write(old.folder / "src/main.cu", KERNEL)
    write(old.folder / "src/caller.cu", "#include <bitset>\nstd::bitset<1> own;\n" + CALLER)
    write(old.folder / "src/plain.c", "#include <float.h>\nfloat most = FLT_MAX;\n")
    write(old.folder / "k.cu", "#include <cub/iterator/counting_input_iterator.cuh>\n")
    makefile = """CUDA = /usr/local/cuda-7.5
all:
\t$(CUDA)/bin/nvcc -arch=sm_52 src/main.cu src/caller.cu src/plain.c -o app
\tnvcc -arch=compute_30 -ptx k.cu
\tnvcc -M k.cu -o k.deps
"""
    write(old.folder / "Makefile", makefile)
    said = old.cudabuild("make", CUDABUILD_ARCH="80,90").stderr
    assert "added CUDA=" in said and "repair: included <bitset>" in said
    assert old.run("./app").stdout == "1 2 9"
    assert ".target sm_80" in (old.folder / "k.ptx").read_text()
    listed = (old.folder / "k.deps").read_text()
    assert "cub/config.cuh" in listed and "repairs-v1" not in listed


def test_calls_that_cuda_13_changed_keep_their_meaning(old):
    write(old.folder / "a.cpp", CHANGED_CALLS)
    write(old.folder / "runtime.cpp", TWO_GPUS)
    old.cudabuild("nvcc", "a.cpp", "runtime.cpp", "-cudart=none", "-o", "app")
    assert old.run("./app").stdout == "13001 20000 7; device 1; host; flags 4 on 1"


def test_a_file_is_built_for_the_gpus_that_have_its_instructions(old):
    write(old.folder / "a.cu", '__global__ void k() { asm("wgmma.fence.sync.aligned;"); }\n')
    assert "for sm_90a alone" in nvcc(old, "-arch=sm_90a")
    assert gpu_code(old.folder / "a.o") == {"sm_90a"}
    write(old.folder / "a.cu", '__global__ void k() { asm("cp.async.wait_all;"); }\n')
    both = ["-gencode=arch=compute_75,code=sm_75", "-gencode=arch=compute_80,code=sm_80"]
    old.env |= {"CUDABUILD_ARCH": "80", "CUDABUILD_NARROW_ARCHS": "0"}
    assert "left sm_75 out of a.cu" in nvcc(old, *both)
    assert "[arch-too-old-for-code]" in nvcc(old, *both, status=255, CUDABUILD_ARCH="75,80")
    write(old.folder / "a.cu", "__global__ void k() {}\n")
    assert "repair" not in nvcc(old, *both)
    assert "-arch=native as sm_80" in nvcc(old, "-arch=native")


def test_the_toolkits_math_header_is_made_to_agree_with_a_newer_glibc(old):
    newer = "#include_next <bits/mathcalls.h>\n__MATHCALL(rsqrt,, (_Mdouble_ __x));\n"
    write(old.folder / "glibc/bits/mathcalls.h", newer)
    write(old.folder / "a.cu", "__global__ void k(float* x) { *x = rsqrt(*x); }\n")
    assert "rsqrt noexcept" in nvcc(old, CPLUS_INCLUDE_PATH=old.folder / "glibc")


def test_a_package_that_looks_for_a_gpu_gets_its_gpu_code(old):
    old.venv()
    tree = tools.copy("packages/tiny", old.folder)
    write(tree / "setup.py", GATED)
    write(tree / "include/own.h")
    write(tree / "kernel.cu", "#include <own.h>\n" + (tree / "kernel.cu").read_text())
    old.cudabuild("pip", "install", "--no-deps", tree, ASK=1)
    assert gpu_code(next(old.site.glob("tiny*.so"))) == {"sm_90"}
    stamp = json.loads((old.site / "tiny-1.dist-info/cudabuild.json").read_text())
    assert "nvidia-smi" in stamp["repairs"][0] and "added sm_90" in str(stamp["repairs"])
    assert "include beside setup.py" in str(stamp["repairs"])

    shutil.rmtree(tree / "build")
    old.run("git", "apply", input=old.cudabuild("patch", tree).stdout, cwd=tree)
    patched = (tree / "setup.py").read_text()
    assert "is_available" not in patched and '"TORCH_CUDA_ARCH_LIST", "9.0")' in patched


def test_a_diff_makes_code_for_thc_compile_plainly(old):
    old.venv()
    tree = write(old.folder / "tree/csrc/old.cpp", THC.replace("\n", "\r\n")).parents[1]
    write(tree / "environment.yml", "dependencies:\n  - pytorch::pytorch=1.4.0\n")
    found = old.findings(tree)
    assert "THC" in found["repairs-expected"]["message"]
    assert "torch 1.4" in found["written-for-other"]["message"]
    diff = old.folder / "repairs.diff"
    old.paste(f"{{ {found['repairs-expected']['fix']}\n}} > {diff}")
    old.run("git", "apply", diff, cwd=tree)
    folders = [
        tools.TORCH_SITE / "torch/include",
        tools.CUDA / "include",
        tools.WHEELS / "cu13/include",
    ]
    old.run(
        "g++", "-std=c++20", "-fsyntax-only", *(f"-I{f}" for f in folders), tree / "csrc/old.cpp"
    )
    assert "repairs-expected" not in old.findings(tree)


def test_what_no_repair_can_mend_stops_before_the_first_compile(old):
    old.venv()
    library = write(old.folder / "glm/glm/glm.hpp").parents[1]
    old.repository(library)
    tree = tools.copy("packages/tiny", old.folder / "origin")
    write(tree / "setup.py", GATED.replace("if os.getenv", "# third_party/glm\nwhile os.getenv"))
    write(tree / "kernel.cu", "#include <glm/glm.hpp>\ntexture<float, 2> image;\n")
    old.env |= {"GIT_CONFIG_COUNT": "1", "GIT_CONFIG_KEY_0": "protocol.file.allow"}
    old.env["GIT_CONFIG_VALUE_0"] = "always"
    old.run("git", "init", "-q", cwd=tree)
    old.run("git", "submodule", "add", library, "third_party/glm", cwd=tree)
    old.repository(tree)
    old.run("git", "clone", tree, "clone")
    said = old.refusal("pip", "install", "./clone", status=1)
    assert "CUDA 11.8 and torch 2.7" in printed_fix(said, "removed-api")
    assert old.record()["compiled"] == 0
    old.paste(printed_fix(said, "empty-submodule"))
    assert "empty-submodule" not in old.findings("./clone")


def test_other_packages_wrappers_and_tools_are_led_to_working_ones(old):
    old.venv(torch=False)
    tools.torch_files(old.site, "2.9.0+cu130", "13.0")
    write(
        old.site / "triton/backends/nvidia/bin/ptxas", "#!/bin/sh\necho sm_120\n", executable=True
    )
    write(
        old.folder / "venv/bin/mpicc",
        '#!/bin/sh\nCC="x86_64-conda-linux-gnu-cc"\n',
        executable=True,
    )
    given = old.json("env", "--arch=121")["env"]
    assert given["TRITON_PTXAS_PATH"] == str(tools.CUDA / "bin/ptxas")
    assert given["MPICH_CC"] == "/usr/bin/gcc"
    given = old.json("env", "--arch=120", MPICH_CC="clang")["env"]
    assert not {"TRITON_PTXAS_PATH", "MPICH_CC"} & given.keys()


def test_old_habits_with_torchs_builder_work_again(old):
    old.venv()
    write(
        old.folder / "plugin.cpp",
        """#include <Python.h>
static PyModuleDef_Slot slots[] = {{0, nullptr}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "plugin", nullptr, 0, nullptr, slots};
PyMODINIT_FUNC PyInit_plugin() { return PyModuleDef_Init(&definition); }
""",
    )
    script = """import os, torch.utils.cpp_extension as builder
os.environ["TORCH_CUDA_ARCH_LIST"] = "3.0;8.0"
print(*builder._get_cuda_arch_flags())
loaded = builder.load("plugin", ["plugin.cpp"], extra_ldflags=["-lnvToolsExt"], verbose=True)
import plugin
assert plugin is loaded
"""
    done = old.cudabuild("python", "-c", script)
    assert done.stdout.startswith("-gencode=arch=compute_80,code=sm_80\n")
    for repair in ("left out 3.0", "left out -lnvToolsExt", "let `import plugin` find"):
        assert f"repair: {repair}" in done.stdout + done.stderr


def test_a_copy_of_make_float3_yields_to_cudas(shell):
    text = """#include <vector_functions.h>
inline float3 make_float3(const float& x, const float& y, const float& z) {
  float3 made;
  made.x = x;
  made.y = y;
  made.z = Z;
  return made;
}
int main() { return make_float3(1.f, 2.f, 3.f).z; }
"""
    write(shell.folder / "Makefile", "app:\n\t$(CXX) -c a.cpp && $(CXX) a.o -o app\n")
    write(shell.folder / "kernel.cu")  # so that it is a CUDA project
    write(shell.folder / "a.cpp", text.replace("Z", "-z"))
    assert "ambiguous" in shell.with_toolkit().cudabuild("--arch=90", "make", status=2).stderr
    write(shell.folder / "a.cpp", text.replace("Z", "z"))
    assert "repair: let CUDA's make_float3" in shell.cudabuild("--arch=90", "make").stderr
    shell.run("./app", status=3)
