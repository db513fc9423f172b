"""NVIDIA's compiler wheels as the toolkit, kept apart from the user's environment."""

from __future__ import annotations

import contextlib
import os
import shutil

from .._resolve.components import fetched_toolkit
from .._survey.situation import Situation
from .._versions import Version, dotted
from .installer import install_into

_PARTS = "nvcc,nvvm,crt,cccl,cudart"
_VITAL = ("bin/nvcc", "include/cuda_runtime.h", "lib/libcudart.so*")


def wheels_for(cuda: Version) -> str:
    return f"cuda-toolkit[{_PARTS}]=={dotted(cuda)}.*"


def run(situation: Situation) -> None:
    folder, torch = fetched_toolkit(situation), situation.torch
    assert folder is not None and torch is not None
    folder.parent.mkdir(exist_ok=True)
    work = folder.with_name(f".{os.urandom(4).hex()}")
    try:
        install_into(work, [wheels_for(torch.cuda)], situation, situation.environ, beside=False)
        if not all(any(folder.glob(f"nvidia/cu*/{name}")) for name in _VITAL):
            shutil.rmtree(folder, ignore_errors=True)  # half purged
        with contextlib.suppress(OSError):  # another job was quicker
            work.rename(folder)
    finally:
        shutil.rmtree(work, ignore_errors=True)
