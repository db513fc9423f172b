"""Whether the wheel that a package's setup.py would download fits this torch and machine."""

from __future__ import annotations

from .._core.versions import format_version, parse_version
from .._host.system import MACHINE, glibc_version
from .._host.torch import Torch
from .recipes import Recipe


def why_no_download(recipe: Recipe, torch: Torch | None, is_offline: bool) -> str:
    """Say why a package must be compiled here; nothing if its prebuilt wheel may be downloaded."""
    reason = why_wheel_does_not_fit(recipe, torch)
    return reason or ("this install is offline" if is_offline else "")


def why_wheel_does_not_fit(recipe: Recipe, torch: Torch | None) -> str:
    offered = recipe.prebuilt
    glibc = parse_version(glibc_version())
    if torch is None or format_version(parse_version(torch.version)[:2]) not in offered.get(
        "torch", []
    ):
        return "none is known for this torch"
    if not torch.is_official:
        return "this torch is no official wheel, so its ABI may differ"
    if not set(torch.cuda[:1]) <= set(offered.get("cuda", torch.cuda[:1])):
        return "none is made for this CUDA"
    if MACHINE not in offered.get("machines", [MACHINE]):
        return "none is made for this processor"
    if glibc < parse_version(offered.get("glibc", "")):
        return f"it needs glibc {offered['glibc']}, and this is {format_version(glibc)}"
    return ""
