"""What the shims are told about a build."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from pathlib import Path

from .._core.process import Environ
from .._host.python import TargetPython
from .._host.torch import Torch


def cache_roots(
    source: Path | None, cwd: Path, python: TargetPython | None, torch: Torch | None
) -> dict[str, str]:
    """Name the folders that may differ in another build of the same thing."""
    roots = {}
    if source:
        real_source, real_cwd = os.path.realpath(source), os.path.realpath(cwd)
        roots["src"] = real_source if real_cwd.startswith(real_source + "/") else real_cwd
    if python and python.is_venv:
        roots["env"] = str(python.prefix)
    if python:
        roots["python"] = str(python.include)
    if torch:
        roots["site"] = str(torch.folder.parent)
    return {name: folder for name, folder in roots.items() if folder != "/"}


def names_architectures(argv: Sequence[str], environ: Environ) -> bool:
    """Tell whether the user has a list of GPUs of their own, which is then left as it is."""
    pattern = re.compile(r"CUDAARCHS|NVCC_GENCODE|\w*CUDA_ARCH(S|ITECTURES)")
    return any(map(pattern.search, argv)) or any(map(pattern.fullmatch, environ))


def asks_for_debug_information(environ: Environ) -> bool:
    return any(re.search(r"(^|\s)-g", environ.get(name, "")) for name in ("CFLAGS", "CXXFLAGS"))
