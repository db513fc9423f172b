"""Whether nvcc, torch and each package can build for the chosen GPUs."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Optional

from .._core.archs import Arch, format_archs, parse_archs
from .._core.finding import ERROR, WARNING, Finding, Severity
from .._core.fix import Fix
from .._core.versions import Version
from .._host.torch import Torch
from .._package.archs import substitute, unbuildable
from .._package.prebuilt_wheel import why_no_download
from .._package.recipes import Recipe
from .._package.subjects import Subjects
from .._toolchain.cuda.compatibility import row_for_toolkit
from .._toolchain.model import Architectures, Toolchain
from .fixes import Fixes

_ToolkitFor = Callable[[Sequence[Arch]], Optional[Fix]]


def check_architectures(
    subjects: Subjects, toolchain: Toolchain, is_offline: bool, fixes: Fixes
) -> Iterator[Finding]:
    chosen, nvcc = toolchain.architectures, toolchain.nvcc
    torch = toolchain.torch if subjects.uses_torch else None
    buildable = nvcc.architectures if nvcc else ()
    other_toolkit = functools.partial(_other_toolkit, torch, fixes)
    beyond_nvcc = list(_check_nvcc(chosen, buildable, other_toolkit)) if buildable else []
    yield from beyond_nvcc
    if torch and chosen.known and not beyond_nvcc:
        yield from _check_torch(chosen, torch)
    for recipe in subjects.recipes if chosen.known else []:
        compiles_here = bool(why_no_download(recipe, toolchain.torch, is_offline))
        yield from _check_package(chosen, recipe, buildable, compiles_here, other_toolkit)
        yield from _check_users_list(chosen, recipe)


def _again_for(archs: Iterable[Arch]) -> Fix:
    listed = ",".join(arch.compact + ("+PTX" if arch.ptx else "") for arch in archs)
    return Fix.again(settings={"arch": listed})


def _other_toolkit(torch: Torch | None, fixes: Fixes, archs: Sequence[Arch]) -> Fix | None:
    """Load a toolkit that builds for all of `archs` and suits torch, if a module has one."""

    def builds_all(version: Version) -> bool:
        if not version or (torch and version[:1] != torch.cuda[:1]):
            return False
        known = row_for_toolkit("architectures", version) or ()
        return all(arch.number in known for arch in archs)

    return fixes.load_component("cuda", builds_all)


def _check_nvcc(
    chosen: Architectures, buildable: Sequence[int], other_toolkit: _ToolkitFor
) -> Iterator[Finding]:
    beyond = [arch for arch in chosen.archs if arch.number not in buildable]
    if beyond:
        rest = [arch for arch in chosen.archs if arch not in beyond] or [Arch(buildable[0])]
        message = (
            f"this nvcc cannot build for {format_archs(beyond)} ({chosen.origin}); "
            f"it knows {format_archs(map(Arch, buildable))}"
        )
        fix = other_toolkit(chosen.archs) or _again_for(rest)
        yield Finding("arch-unsupported", ERROR, message, fix)


def _check_torch(chosen: Architectures, torch: Torch) -> Iterator[Finding]:
    """Only a warning: an extension with -gencode flags of its own never asks torch."""
    refused = [arch for arch in chosen.archs if not torch.accepts(arch)]
    if not refused:
        return
    message = f"torch {torch.version} does not know {format_archs(refused)} ({chosen.origin}); "
    if chosen.is_users_torch_list or not chosen.in_torchs_terms:
        message += "an extension that leaves its flags to torch stops with `Unknown CUDA arch`"
    else:
        instead = ";".join(arch.for_torch for arch in chosen.in_torchs_terms)
        message += f"an extension that leaves its flags to torch is built for {instead}"
    if chosen.in_torchs_terms:
        fix = _again_for(chosen.in_torchs_terms)
    else:
        fix = Fix.advice("install a torch that supports these GPUs")
    yield Finding("arch-not-in-torch", WARNING, message, fix)


def _check_users_list(chosen: Architectures, recipe: Recipe) -> Iterator[Finding]:
    """The user's TORCH_CUDA_ARCH_LIST stands, also where a recipe would have put 9.0a for 9.0."""
    if not chosen.is_users_torch_list or "variable" in recipe.archs:
        return
    needed = substitute(chosen.archs, recipe)
    if set(needed) != set(chosen.archs):
        listed = ";".join(arch.for_torch for arch in needed)
        message = f"{recipe.name} needs {listed} for all its kernels, and {chosen.origin} differs"
        fix = Fix.set_variable("TORCH_CUDA_ARCH_LIST", listed)
        yield Finding("arch-not-in-package", WARNING, message, fix)


def _check_package(
    chosen: Architectures,
    recipe: Recipe,
    buildable: Sequence[int],
    compiles_here: bool,
    other_toolkit: _ToolkitFor,
) -> Iterator[Finding]:
    lost = unbuildable(recipe, chosen.gpus, buildable)
    if not lost:
        return
    never = unbuildable(recipe, chosen.gpus)
    rest = [gpu for gpu in chosen.archs if gpu in chosen.gpus and gpu not in lost]
    least = parse_archs(recipe.archs.get("least", ""))
    other_gpus = _again_for(rest or recipe.own_archs(buildable)[:1] or least or chosen.archs)
    if not rest:
        note = f"that is for another GPU; for {format_archs(lost)}, look for another release"
        other_gpus = other_gpus.with_note(note)
    message = f"{recipe.name} has no code for {format_archs(lost)} ({chosen.origin})"
    if lost != never:
        message += " that this nvcc can build"
        fix = other_toolkit([gpu for gpu in lost if gpu not in never]) or other_gpus
    else:
        fix = other_gpus
    # A wheel that is downloaded was not built by this nvcc.
    certain = lost if compiles_here else never
    severity: Severity = ERROR if len(certain) == len(chosen.gpus) else WARNING
    yield Finding("arch-not-in-package", severity, message, fix)
