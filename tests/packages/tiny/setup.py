"""A torch extension that compiles in a second: it uses torch's builder, but none of its headers."""

import importlib.util
import os
import sys

from setuptools import setup

if {"egg_info", "dist_info"} & set(sys.argv) and importlib.util.find_spec("torch"):
    # Importing torch takes seconds, and each install asks for the metadata twice.
    from setuptools import Extension as CUDAExtension

    commands = {}
else:
    from torch.utils.cpp_extension import BuildExtension, CUDAExtension

    uses_ninja = "TINY_NO_NINJA" not in os.environ
    commands = {"build_ext": BuildExtension.with_options(use_ninja=uses_ninja)}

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
    cmdclass={**commands},
)
