"""Whether the wheel that a package's setup.py would download fits this torch and machine."""

from __future__ import annotations

import os

from .._model import Torch
from .._recipes import Recipe, is_on
from .._survey.situation import Situation
from .._versions import dotted, numbers


def why_no_download(recipe: Recipe, situation: Situation) -> str:
    """Why a package must be compiled here; empty if its prebuilt wheel may be downloaded."""
    is_offline = situation.request.has("--no-index", "--offline")
    is_offline |= is_on("PIP_NO_INDEX", situation.environ)
    reason = why_wheel_does_not_fit(recipe, situation.torch)
    return reason or ("this install is offline" if is_offline else "")


def why_wheel_does_not_fit(recipe: Recipe, torch: Torch | None) -> str:
    offered = recipe.prebuilt
    glibc = numbers(os.confstr("CS_GNU_LIBC_VERSION") or "")
    if torch is None or dotted(numbers(torch.version)[:2]) not in offered.get("torch", []):
        return "none is known for this torch"
    if not torch.is_official:
        return "this torch is no official wheel, so its ABI may differ"
    if not set(torch.cuda[:1]) <= set(offered.get("cuda", torch.cuda[:1])):
        return "none is made for this CUDA"
    if os.uname().machine not in offered.get("machines", [os.uname().machine]):
        return "none is made for this processor"
    if glibc < numbers(offered.get("glibc", "")):
        return f"it needs glibc {offered['glibc']}, and this is {dotted(glibc)}"
    return ""
