from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension

setup(
    packages=["saxpy"],
    ext_modules=[
        CUDAExtension(
            "saxpy._C",
            ["binding.cpp", "kernel.cu"],
            # Plain nvcc stops at -Wall.
            extra_compile_args={"cxx": ["-O2"], "nvcc": ["-O2", "-Wall"]},
        )
    ],
    cmdclass={"build_ext": BuildExtension},
)
