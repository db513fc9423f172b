"""How much memory one compile takes, before it has been measured."""

from __future__ import annotations

from collections.abc import Iterable

from .._core.versions import GIB

_USUAL = {  # by (is CUDA, includes torch)
    (True, True): 3 * GIB,
    (False, True): 2 * GIB,
    (True, False): GIB // 2,
    (False, False): GIB // 4,
}


def compile_memory(stated_gib: int = 0, is_cuda: bool = True, uses_torch: bool = True) -> int:
    """Estimate the bytes for one compile. `stated_gib` is a recipe's figure for a CUDA file."""
    if is_cuda and stated_gib:
        return stated_gib * GIB
    return _USUAL[is_cuda, uses_torch]


def largest_compile_memory(stated_gibs: Iterable[int]) -> int:
    """Estimate the bytes for the largest compile of a build, given its recipes' figures."""
    return max(compile_memory(stated) for stated in (0, *stated_gibs))
