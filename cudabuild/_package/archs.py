"""The chosen GPUs, in the terms of one package's recipe."""

from __future__ import annotations

from collections.abc import Sequence

from .._core.archs import Arch, merge_archs, nearest_code, parse_archs, uncovered
from .._toolchain.model import Toolchain
from .._toolchain.variables import Variable
from .recipes import Recipe


def variables(recipe: Recipe, toolchain: Toolchain, may_narrow: bool) -> dict[str, Variable]:
    """The package's own list of architectures, and its switches for code that no GPU needs."""
    chosen = toolchain.architectures
    archs = _needed_code(recipe, toolchain)
    numbers = list(dict.fromkeys(arch.number for arch in archs))
    found = {}
    if numbers and "variable" in recipe.archs:
        found[recipe.archs["variable"]] = Variable(";".join(map(str, numbers)), str(chosen.origin))
    if numbers and chosen.known and may_narrow:
        for name, switch in recipe.archs.get("leave_out", {}).items():
            (arch,) = parse_archs(name)
            if arch.number not in numbers:
                found[switch] = Variable("TRUE", f"no target GPU needs code for {arch}")
    return found


def torch_variable(recipe: Recipe, toolchain: Toolchain) -> dict[str, Variable]:
    """TORCH_CUDA_ARCH_LIST, if the package needs another than the rest of the command gets."""
    chosen = toolchain.architectures
    if chosen.is_users_torch_list or "variable" in recipe.archs:
        return {}
    archs = substitute(chosen.torch_list, recipe)
    if archs == chosen.torch_list:
        return {}
    # The PTX of 9.0a serves no later GPU, so an older architecture has to supply it.
    plain = [Arch(n, ptx=True) for n in (toolchain.nvcc.architectures if toolchain.nvcc else ())]
    for arch in [arch for arch in archs if arch.ptx and arch.suffix == "a"]:
        older = [candidate for candidate in plain if candidate.number < arch.number]
        others = [other for other in archs if other != arch]
        archs = merge_archs([*others, arch._replace(ptx=False), *older[-1:]])
    listed = ";".join(arch.for_torch for arch in archs)
    return {"TORCH_CUDA_ARCH_LIST": Variable(listed, f"the recipe for {recipe.name}")}


def _needed_code(recipe: Recipe, toolchain: Toolchain) -> tuple[Arch, ...]:
    chosen = toolchain.architectures
    if not recipe.archs.get("supported"):
        return substitute(chosen.archs, recipe)
    own = recipe.own_archs(toolchain.nvcc.architectures if toolchain.nvcc else ())
    nearest = [nearest_code(gpu.number, own) for gpu in chosen.gpus]
    return substitute([arch for arch in nearest if arch], recipe)


def substitute(archs: Sequence[Arch], recipe: Recipe) -> tuple[Arch, ...]:
    """Apply the recipe's `instead`. A rule for 103 also covers 103a."""
    rules = recipe.archs.get("instead", {})
    instead = {parse_archs(old)[0].number: parse_archs(new)[0] for old, new in rules.items()}
    return merge_archs(instead.get(arch.number, arch)._replace(ptx=arch.ptx) for arch in archs)


def unbuildable(recipe: Recipe, archs: Sequence[Arch], buildable: Sequence[int] = ()) -> list[Arch]:
    """The GPUs that a package has no code for, with an nvcc that knows `buildable` if given."""
    if recipe.archs.get("supported"):
        return uncovered(archs, [code for own in recipe.own_archs(buildable) for code in own.codes])
    least = parse_archs(recipe.archs.get("least", ""))
    return [arch for arch in archs if least and arch.number < least[0].number]
