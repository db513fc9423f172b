"""What one package's build gets beyond the toolchain."""

from __future__ import annotations

import hashlib
import os
from pathlib import Path

from .._check.prebuilt import why_no_download
from .._knowledge import table
from .._model import Toolchain
from .._recipes import Recipe, is_on
from .._survey.situation import Situation
from .._survey.subjects import Subject
from . import package_archs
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
        values = fill(recipe.variables, situation, toolchain, view, [subject])
        found |= {name: Variable(value, reason) for name, value in values.items()}
        found |= package_archs.variables(recipe, toolchain, situation.settings.narrow_archs)
        objection = "its download failed" if must_compile else why_no_download(recipe, situation)
        if recipe.prebuilt and objection:
            found[recipe.prebuilt["force"]] = Variable("TRUE", f"no prebuilt wheel: {objection}")
    found = {name: variable for name, variable in found.items() if not environ.get(name)}
    return found | (package_archs.torch_variable(recipe, toolchain) if recipe else {})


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
