"""Whether nvcc, torch and each package can build for the chosen GPUs."""

from __future__ import annotations

from collections.abc import Iterator

from .._archs import Arch, parse_archs, show_archs, uncovered
from .._model import ERROR, WARNING, Finding
from .._recipes import Recipe
from .._survey.toolkit import by_toolkit
from .._versions import Version
from .scope import Scope


def unbuildable(recipe: Recipe, archs: tuple[Arch, ...]) -> list[Arch]:
    """The GPUs that a package has no code for."""
    supported = [f"sm_{name}" for name in recipe.archs.get("supported", [])]
    least = parse_archs(recipe.archs.get("least", ""))
    too_old = [arch for arch in archs if least and arch.number < least[0].number]
    return uncovered(archs, supported) if supported else too_old


def check(scope: Scope) -> Iterator[Finding]:
    if not scope.who_needs("cuda"):
        return
    chosen, nvcc, torch = scope.toolchain.architectures, scope.toolchain.nvcc, scope.situation.torch
    beyond = [
        a for a in chosen.archs if nvcc and a.number not in (nvcc.architectures or [a.number])
    ]
    if beyond and nvcc:

        def builds_all(version: Version) -> bool:
            if not version or (torch and scope.uses_torch and version[:1] != torch.cuda[:1]):
                return False
            known = by_toolkit("architectures", version) or by_toolkit("architectures", (11, 8))
            return all(arch.number in known for arch in chosen.archs)

        rest = [a for a in chosen.archs if a not in beyond] or [Arch(nvcc.architectures[0])]
        flag = f"cudabuild --arch {','.join(arch.compact for arch in rest)} ..."
        message = (
            f"this nvcc cannot build for {show_archs(beyond)} ({chosen.origin}); "
            f"it knows {show_archs(map(Arch, nvcc.architectures))}"
        )
        yield Finding(
            "arch-unsupported", ERROR, message, scope.advisor.fix("cuda", flag, builds_all)
        )
    for recipe in scope.recipes if chosen.known else []:
        lost = unbuildable(recipe, chosen.archs)
        if lost:
            severity = ERROR if len(lost) == len(chosen.archs) else WARNING
            message = f"{recipe.name} has no code for {show_archs(lost)} ({chosen.origin})"
            yield Finding("arch-not-in-package", severity, message, "cudabuild --arch 80,90 ...")
