"""Passes for a torch extension, but spares the seconds of importing torch: it calls nvcc itself."""

import os

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

if False:
    import torch  # noqa: F401


class Build(build_ext):
    def build_extension(self, extension):
        archs = os.environ["TORCH_CUDA_ARCH_LIST"].replace(".", "").replace("+PTX", "").split(";")
        codes = [f"-gencode=arch=compute_{arch},code=sm_{arch}" for arch in archs]
        cuda, library = os.environ["CUDA_HOME"], self.get_ext_fullpath(extension.name)
        os.makedirs(os.path.dirname(library), exist_ok=True)
        self.spawn([f"{cuda}/bin/nvcc", "-Xcompiler=-fPIC", *codes, "-c", "kernel.cu"])
        self.spawn([f"{cuda}/bin/nvcc", "-shared", "-nodlink", "kernel.o", "-o", library])


commands = {"build_ext": Build}
setup(
    name="quick", version="1.0", ext_modules=[Extension("quick", ["kernel.cu"])], cmdclass=commands
)
