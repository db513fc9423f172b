"""NVIDIA's compiler wheels as the toolkit, kept apart from the user's environment."""

from __future__ import annotations

import logging
import os
import shutil
from collections.abc import Callable
from pathlib import Path

from ..._core.log import logging_errors
from ..._core.settings import Settings
from ..._core.versions import Version, format_version
from ..._host.system import MACHINE, is_for_this_cpu
from ..._host.torch import Torch
from ..model import Toolchain

_log = logging.getLogger(__name__)
FIRST_WITH_NVCC = (13,)  # CUDA 12's "nvcc" wheel holds only ptxas
_PARTS = "nvcc,nvvm,crt,cccl,cudart"
_VITAL = ("bin/nvcc", "include/cuda_runtime.h", "lib/libcudart.so*")


def fetched_toolkit_folder(torch: Torch | None, state: Path) -> Path | None:
    """Give where the wheels for this torch are kept; None if there are none to be had."""
    if torch is None or not can_fetch_toolkit(torch):
        return None
    return _folder_for(torch.cuda, state)


def is_fetched(cuda: Version, state: Path) -> bool:
    return _folder_for(cuda, state).is_dir()


def _folder_for(cuda: Version, state: Path) -> Path:
    unnamed = state / "toolkits" / format_version(cuda)  # as release 0.1.0 kept them
    if any(map(is_for_this_cpu, unnamed.glob("nvidia/cu*/bin/nvcc"))):
        return unnamed
    return unnamed.with_name(f"{unnamed.name}-{MACHINE}")


def can_fetch_toolkit(torch: Torch | None) -> bool:
    return torch is not None and torch.cuda >= FIRST_WITH_NVCC


def will_fetch_toolkit(toolchain: Toolchain, settings: Settings) -> bool:
    """Tell whether a build that needs a toolkit is going to get these wheels."""
    return toolchain.cuda is None and settings.fetch_toolkit and can_fetch_toolkit(toolchain.torch)


def toolkit_requirement(cuda: Version) -> str:
    return f"cuda-toolkit[{_PARTS}]=={format_version(cuda)}.*"


def fetch_toolkit(folder: Path, cuda: Version, install_into: Callable[[Path, str], None]) -> None:
    folder.parent.mkdir(exist_ok=True)
    work = folder.with_name(f".{os.urandom(4).hex()}")
    try:
        install_into(work, toolkit_requirement(cuda))
        if not all(any(folder.glob(f"nvidia/cu*/{name}")) for name in _VITAL):
            shutil.rmtree(folder, ignore_errors=True)  # half purged
        with logging_errors(_log, "placing the toolkit (another job may have)", OSError):
            work.rename(folder)
    finally:
        shutil.rmtree(work, ignore_errors=True)
