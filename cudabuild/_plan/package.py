"""What one package's build gets beyond the toolchain."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterator
from pathlib import Path

from .._archs import Arch, parse_archs, uncovered
from .._knowledge import table
from .._model import Toolchain
from .._recipes import Recipe, is_on
from .._survey.situation import Situation
from .._survey.subjects import Subject
from .._versions import dotted, numbers
from .variables import Variable, fill
from .view import View

_ASKS_FOR_CPU = ("FORCE_CPU", "FORCE_ONLY_CPU", "*_FORCE_NO_CUDA")


def variables(
    subject: Subject, situation: Situation, toolchain: Toolchain, view: View, must_compile: bool
) -> dict[str, Variable]:
    environ, recipe, torch = situation.environ, subject.recipe, situation.torch
    if toolchain.cuda is None or (subject.uses_torch and torch and not torch.cuda):
        return {}
    found = {}
    if subject.uses_torch and "cuda" in subject.needs:
        if not any(is_on(name, environ) for name in _ASKS_FOR_CPU):
            found["FORCE_CUDA"] = Variable("1", "with no GPU in sight, many build for the CPU only")
    if subject.source and not (recipe and recipe.prebuilt):
        unvetted = Variable("TRUE", "nothing says that its prebuilt wheel fits this machine")
        found |= dict.fromkeys(subject.source.download_switches, unvetted)
    if recipe:
        reason = f"the recipe for {recipe.name}"
        values = fill(recipe.variables, situation, toolchain, view)
        found |= {name: Variable(value, reason) for name, value in values.items()}
        found |= dict(_own_architectures(recipe, toolchain))
        objection = "its download failed" if must_compile else misfit(recipe, situation, toolchain)
        if recipe.prebuilt and objection:
            found[recipe.prebuilt["force"]] = Variable("TRUE", f"no prebuilt wheel: {objection}")
    return {name: variable for name, variable in found.items() if not environ.get(name)}


def _own_architectures(recipe: Recipe, toolchain: Toolchain) -> Iterator[tuple[str, Variable]]:
    chosen = toolchain.architectures
    archs: list[Arch] = list(chosen.archs)
    supported = parse_archs(" ".join(recipe.archs.get("supported", [])))
    if supported:  # the newest of the package's own that each GPU runs
        runnable = [
            [s for s in supported if not uncovered([a], [f"sm_{s.compact}"])] for a in archs
        ]
        archs = sorted({choices[-1] for choices in runnable if choices})
    if archs and "variable" in recipe.archs:
        value = ";".join(dict.fromkeys(str(arch.number) for arch in archs))
        yield recipe.archs["variable"], Variable(value, chosen.origin)


def misfit(recipe: Recipe, situation: Situation, toolchain: Toolchain) -> str:
    """Why the wheel that a package would download does not fit here; empty if it does."""
    offered, torch = recipe.prebuilt, situation.torch
    glibc = numbers(os.confstr("CS_GNU_LIBC_VERSION") or "")
    if torch is None or dotted(numbers(torch.version)[:2]) not in offered.get("torch", []):
        return "none is known for this torch"
    if not torch.from_wheel or "a0" in torch.version or "dev" in torch.version:
        return "this torch is no official wheel, so its ABI may differ"
    if not set(torch.cuda[:1]) <= set(offered.get("cuda", torch.cuda[:1])):
        return "none is made for this CUDA"
    if os.uname().machine not in offered.get("machines", [os.uname().machine]):
        return "none is made for this processor"
    if glibc < numbers(offered.get("glibc", "")):
        return f"it needs glibc {offered['glibc']}, and this is {dotted(glibc)}"
    if situation.request.has("--no-index", "--offline") or is_on("PIP_NO_INDEX", situation.environ):
        return "this install is offline"
    return ""


def build_requirements(subject: Subject) -> list[str]:
    """The declared ones, the recipe's, and those that setup.py imports without declaring them."""
    source = subject.source
    declared = list(source.build_requires) if source else []
    if not subject.uses_torch:
        return declared
    known = table("compatibility")["undeclared"]
    imported = [known[name] for name in sorted(source.imports) if name in known] if source else []
    from_recipe = subject.recipe.build_requires if subject.recipe else ()
    return list(dict.fromkeys([*declared, *from_recipe, *imported]))


def tree_digest(folder: Path, files: list[Path]) -> str:
    total = hashlib.sha256()
    for path in sorted(files):
        is_link = path.is_symlink() and not path.is_file()
        content = os.fsencode(os.readlink(path)) if is_link else path.read_bytes()
        total.update(os.fsencode(f"{path.relative_to(folder)}\0{len(content)}\0") + content)
    return total.hexdigest()


def merge_digest(recipe: Recipe, folder: Path) -> str:
    patterns = recipe.merge.get("reads") or [recipe.merge["files"]]
    files = {path for pattern in patterns for path in folder.glob(pattern) if path.is_file()}
    return tree_digest(folder, list(files))[:32]


def merge_groups(recipe: Recipe, folder: Path) -> list[list[str]]:
    files = set(map(str, folder.glob(recipe.merge["files"])))
    apart = files & {str(folder / name) for name in recipe.merge.get("apart", [])}
    return [sorted(group) for group in (files - apart, apart) if group]


def mergeable_files(subject: Subject, situation: Situation) -> list[list[str]]:
    """The groups of C++ files to merge, if this is exactly a source that is vouched for."""
    recipe, source = subject.recipe, subject.source
    if not (situation.settings.merge and recipe and recipe.merge and source):
        return []
    if any(is_on(name, situation.environ) for name in recipe.merge.get("unless", [])):
        return []
    if merge_digest(recipe, source.folder) not in recipe.merge["digests"]:
        return []
    return merge_groups(recipe, source.folder)
