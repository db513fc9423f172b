"""Time the rebuild of an edited .cu file with torch/extension.h, with and without cudabuild."""

from __future__ import annotations

import os
import shutil
import sys
from pathlib import Path

from harness import argument_parser, cudabuild, save_result, timed
from speed import ARCH, plain_environment

SOURCE = """#include <torch/extension.h>

template <class T> __global__ void scale_kernel(T* x, int64_t n) {
  int64_t i = blockIdx.x * int64_t(blockDim.x) + threadIdx.x;
  if (i < n) x[i] *= FACTOR;
}

void scale(torch::Tensor x) {
  TORCH_CHECK(x.is_cuda() && x.is_contiguous());
  AT_DISPATCH_FLOATING_TYPES(x.scalar_type(), "scale", [&] {
    scale_kernel<<<(x.numel() + 255) / 256, 256>>>(x.data_ptr<scalar_t>(), x.numel());
  });
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("scale", &scale); }
"""
SETUP = """from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension
setup(name="scale", ext_modules=[CUDAExtension("scale", ["scale.cu"])],
      cmdclass={"build_ext": BuildExtension})
"""
COMMANDS = {
    "setup.py": ["setup.py", "build_ext", "--inplace"],
    "just in time": ["-c", "import torch.utils.cpp_extension as e; e.load('scale', ['scale.cu'])"],
}


def rebuild(command: list, env: dict[str, str], work: Path) -> dict[str, float]:
    """Build, edit the kernel, and give the second build's times."""
    shutil.rmtree(work, ignore_errors=True)
    (work / "tree").mkdir(parents=True)
    os.chdir(work / "tree")
    Path("setup.py").write_text(SETUP)
    folders = {"TORCH_EXTENSIONS_DIR": "jit", "CUDABUILD_CACHE_DIR": "cache"}
    env = env | {name: str(work / folder) for name, folder in folders.items()}
    for factor in "23":
        Path("scale.cu").write_text(SOURCE.replace("FACTOR", factor))
        result = timed(command, env, work / "log")
    return result


def main() -> None:
    options = argument_parser(__doc__, "edited").parse_args()
    ours = {**os.environ, "CUDA_HOME": str(options.cuda)}
    plain = ours | plain_environment(options.python, options.cuda)
    plain |= {"TORCH_CUDA_ARCH_LIST": ARCH, "TORCH_NO_COMPILER_WRAPPER": "1"}
    plain["PATH"] += f":{Path(sys.executable).parent}"  # for ninja
    for name, words in COMMANDS.items():
        command = [options.python, *words]
        sides = {
            "cudabuild": (cudabuild("--arch", ARCH, *command), ours),
            "plain": (command, plain),
        }
        for side, (line, env) in sides.items():
            result = rebuild(line, env, options.work / side)
            save_result(options.work / "results.json", f"{name}, {side}", result)


if __name__ == "__main__":
    main()
