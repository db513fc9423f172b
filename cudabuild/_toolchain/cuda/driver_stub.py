"""NVIDIA's wheels have no libcuda.so to link against: make one from the names in cuda.h."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from pathlib import Path

from ..._core.files import read_start
from ..._core.process import Environ, run_and_capture

_CUDA_ERROR_STUB_LIBRARY = 34
_OPTIONS = ("-x", "c", "-shared", "-fPIC", "-nostdlib", "-Wl,-soname,libcuda.so.1")


def make_driver_stub(stub: Path, include: Path, cc: Sequence[str], environ: Environ) -> None:
    names = _driver_functions(read_start(include / "cuda.h"))
    if not names:
        return
    lines = [f"static int fail(void) {{ return {_CUDA_ERROR_STUB_LIBRARY}; }}"]
    lines += [f'int {name}(void) __attribute__((alias("fail")));' for name in sorted(names)]
    stub.parent.mkdir(exist_ok=True)
    source = stub.with_name(f"stub.{os.getpid()}.c")
    source.write_text("\n".join(lines))
    built = source.with_suffix(".so")
    result = run_and_capture([*cc, *_OPTIONS, source, "-o", built], environ)
    if result.status == 0 and built.exists():
        built.replace(stub)
    source.unlink()


def _driver_functions(header: str) -> set[str]:
    names = set(re.findall(r"CUDAAPI +(cu\w+)", header))
    renaming = r"#\s*define +cu\w+ +(?:__CUDA_API_(PTDS|PTSZ)\()?(cu\w+)"
    for per_thread, name in re.findall(renaming, header):
        names.add(name)
        if per_thread:
            names.add(f"{name}_{per_thread.lower()}")
    return names
