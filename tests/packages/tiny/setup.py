"""A torch extension that compiles in a second: it uses torch's builder, but none of its headers."""

import os

from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension

setup(
    name="tiny",
    version="1.0",
    ext_modules=[
        CUDAExtension(
            "tiny",
            ["binding.cpp", "kernel.cu"],
            libraries=os.environ.get("TINY_LIBRARIES", "").split(),
            extra_compile_args={"cxx": [], "nvcc": os.environ.get("TINY_NVCC", "").split()},
        )
    ],
    cmdclass={
        "build_ext": BuildExtension.with_options(use_ninja="TINY_NO_NINJA" not in os.environ)
    },
)
