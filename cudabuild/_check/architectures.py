"""Whether nvcc, torch and each package can build for the chosen GPUs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from .._archs import Arch, parse_archs, show_archs, uncovered
from .._core.fix import Fix
from .._model import ERROR, WARNING, Architectures, Finding, Nvcc, Torch
from .._recipes import Recipe
from .._survey.toolkit import by_toolkit
from .._versions import Version
from .prebuilt import why_no_download
from .scope import Scope


def unbuildable(recipe: Recipe, archs: Sequence[Arch], buildable: Sequence[int] = ()) -> list[Arch]:
    """The GPUs that a package has no code for, with an nvcc that knows `buildable` if given."""
    if recipe.archs.get("supported"):
        return uncovered(archs, [code for own in recipe.own_archs(buildable) for code in own.codes])
    least = parse_archs(recipe.archs.get("least", ""))
    return [arch for arch in archs if least and arch.number < least[0].number]


def check(scope: Scope) -> Iterator[Finding]:
    if not scope.who_needs("cuda"):
        return
    chosen, nvcc, torch = scope.toolchain.architectures, scope.toolchain.nvcc, scope.situation.torch
    beyond_nvcc = list(_check_nvcc(scope, nvcc)) if nvcc and nvcc.architectures else []
    yield from beyond_nvcc
    if torch and scope.uses_torch and chosen.known and not beyond_nvcc:
        yield from _check_torch(chosen, torch)
    for recipe in scope.recipes if chosen.known else []:
        yield from _check_package(scope, recipe, nvcc.architectures if nvcc else ())


def _again_for(archs: Iterable[Arch]) -> Fix:
    listed = ",".join(arch.compact + ("+PTX" if arch.ptx else "") for arch in archs)
    return Fix.again(settings={"arch": listed})


def _other_toolkit(scope: Scope, archs: Sequence[Arch], otherwise: Fix) -> Fix | str:
    """Load a toolkit that builds for all of `archs` and suits torch, if a module has one."""
    torch = scope.situation.torch

    def builds_all(version: Version) -> bool:
        if not version or (torch and scope.uses_torch and version[:1] != torch.cuda[:1]):
            return False
        known = by_toolkit("architectures", version) or ()
        return all(arch.number in known for arch in archs)

    return scope.advisor.propose("cuda", builds_all) or otherwise


def _check_nvcc(scope: Scope, nvcc: Nvcc) -> Iterator[Finding]:
    chosen = scope.toolchain.architectures
    beyond = [arch for arch in chosen.archs if arch.number not in nvcc.architectures]
    if beyond:
        rest = [a for a in chosen.archs if a not in beyond] or [Arch(nvcc.architectures[0])]
        message = (
            f"this nvcc cannot build for {show_archs(beyond)} ({chosen.origin}); "
            f"it knows {show_archs(map(Arch, nvcc.architectures))}"
        )
        fix = _other_toolkit(scope, chosen.archs, _again_for(rest))
        yield Finding("arch-unsupported", ERROR, message, fix)


def _check_torch(chosen: Architectures, torch: Torch) -> Iterator[Finding]:
    """Only a warning: an extension with -gencode flags of its own never asks torch."""
    refused = [arch for arch in chosen.archs if not torch.accepts(arch)]
    if not refused:
        return
    message = f"torch {torch.version} does not know {show_archs(refused)} ({chosen.origin}); "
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


def _check_package(scope: Scope, recipe: Recipe, buildable: Sequence[int]) -> Iterator[Finding]:
    chosen = scope.toolchain.architectures
    lost = unbuildable(recipe, chosen.gpus, buildable)
    if not lost:
        return
    never = unbuildable(recipe, chosen.gpus)
    rest = [gpu for gpu in chosen.archs if gpu in chosen.gpus and gpu not in lost]
    least = parse_archs(recipe.archs.get("least", ""))
    fix: Fix | str
    other_gpus = _again_for(rest or recipe.own_archs(buildable)[-1:] or least or chosen.archs)
    message = f"{recipe.name} has no code for {show_archs(lost)} ({chosen.origin})"
    if lost != never:
        message += " that this nvcc can build"
        fix = _other_toolkit(scope, [gpu for gpu in lost if gpu not in never], other_gpus)
    else:
        fix = other_gpus
    # A wheel that is downloaded was not built by this nvcc.
    certain = lost if why_no_download(recipe, scope.situation) else never
    severity = ERROR if len(certain) == len(chosen.gpus) else WARNING
    yield Finding("arch-not-in-package", severity, message, fix)
