"""Variables that lead another package's wrapper or bundled tool to one that works."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path

from .._core.files import read_start
from .._core.process import Environ, run_and_capture, which
from .._core.storage import Storage, file_stamp
from .model import Toolchain
from .variables import Variable

_CONDA_COMPILER = re.compile(r"\b\w+-conda\w*-linux-gnu-(?:cc|c\+\+|gcc|g\+\+)")
_FIRST_BLACKWELL = 100


def for_mpi_wrappers(toolchain: Toolchain, environ: Environ) -> Iterator[tuple[str, Variable]]:
    """conda's mpicc calls conda's compiler, whether or not that is installed."""
    for name, role, compiler in (("mpicc", "CC", toolchain.cc), ("mpicxx", "CXX", toolchain.cxx)):
        wrapper = which(name, environ)
        if wrapper is None or compiler is None:
            continue
        open_mpi = wrapper.parent.parent / f"share/openmpi/{name}-wrapper-data.txt"
        described, prefix = (open_mpi, "OMPI") if open_mpi.exists() else (wrapper, "MPICH")
        called = _CONDA_COMPILER.search(read_start(described, 1 << 16))
        if called and not which(called[0], environ):
            reason = f"{wrapper} calls {called[0]}, which is not installed"
            yield f"{prefix}_{role}", Variable(compiler.command[0], reason)


def for_triton(
    toolchain: Toolchain, environ: Environ, storage: Storage
) -> Iterator[tuple[str, Variable]]:
    """Triton runs the ptxas in its wheel, which may be older than the GPU."""
    newest = [
        arch.number for arch in toolchain.architectures.gpus if arch.number >= _FIRST_BLACKWELL
    ]
    if not (newest and toolchain.torch and toolchain.nvcc and toolchain.architectures.known):
        return
    folder = toolchain.torch.folder.with_name("triton") / "backends/nvidia/bin"
    bundled = next(filter(Path.exists, (folder / "ptxas-blackwell", folder / "ptxas")), None)
    ours = toolchain.nvcc.program.with_name("ptxas")

    def knows_all(ptxas: Path) -> bool:
        key = ["ptxas's GPUs", file_stamp(ptxas)]
        listed = storage.remember(key, lambda: run_and_capture([ptxas, "--help"], environ).stdout)
        return all(f"sm_{number}" in listed for number in newest)

    if bundled and not knows_all(bundled) and knows_all(ours):
        variable = f"TRITON_{bundled.name.upper().replace('-', '_')}_PATH"
        yield variable, Variable(str(ours), f"Triton's own ptxas does not know sm_{max(newest)}")
