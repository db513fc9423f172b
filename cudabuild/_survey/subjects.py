"""The packages and projects that a command is going to build, and what each needs."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from .._recipes import Recipe, Recipes, canonical
from . import source as sources
from .command import Kind, option_value, project_folder
from .installed import Distribution, distributions
from .request import Wanted
from .situation import Situation
from .source import Source

_BAZEL_FILES = ("WORKSPACE", "WORKSPACE.bazel", "MODULE.bazel")
_NUMBERED_LOCATION = re.compile(
    r"@v?(?P<tag>\d+\.[\w.]+)$|[-/]v?(?P<archive>\d+\.[\w.+]+?)\.(?:tar\.\w+|tgz|zip)$"
)


class Subject(NamedTuple):
    name: str
    recipe: Recipe | None
    source: Source | None
    uses_torch: bool
    needs: tuple[str, ...]  # components

    @property
    def is_ours(self) -> bool:
        """Does it have to do with CUDA or torch at all?"""
        return self.uses_torch or bool(self.needs or self.recipe)


def from_tree(folder: Path, situation: Situation) -> Subject:
    source = sources.read(folder)
    extra = (value.split(" ", 1) for value in situation.request.values("--extra-build-dependency"))
    added = tuple(text for name, text in extra if canonical(name) == source.name)
    source = source._replace(build_requires=source.build_requires + added)
    recipe = situation.recipes.for_tree(folder, source.name, sources.release_number(source))
    torch = situation.torch
    needs = recipe.components(_with_assignments(situation)) if recipe else ()
    builds_for_cpu = source.cuda_is_optional and torch is not None and not torch.cuda
    is_asked_for = recipe is None or (recipe.torch and recipe.compiles(situation.environ))
    if source.uses_torch and source.has_cuda and is_asked_for and not builds_for_cpu:
        needs = tuple(dict.fromkeys(("cuda", *needs)))
    uses_torch = source.uses_torch or bool(recipe and recipe.torch)
    name = source.name or (recipe.name if recipe else folder.name)
    return Subject(name, recipe, source, uses_torch, needs)


def _with_assignments(situation: Situation) -> dict[str, str]:
    """`make PSM_CUDA=1` sets a variable too."""
    assigned = (word.split("=", 1) for word in situation.command.argv if "=" in word)
    return {**situation.environ, **dict(assigned)}


def from_wanted(wanted: Iterable[Wanted], situation: Situation) -> list[Subject]:
    subjects = []
    for item in wanted:
        recipe = recipe_for_wanted(item, situation.recipes)
        if item.folder:
            subjects.append(from_tree(item.folder, situation))
        elif recipe and not item.location.endswith(".whl") and not item.has_marker:
            needs = recipe.components(situation.environ)
            subjects.append(Subject(recipe.name, recipe, None, recipe.torch and bool(needs), needs))
    return [subject for subject in subjects if subject.is_ours]


def recipe_for_wanted(item: Wanted, recipes: Recipes) -> Recipe | None:
    """The recipe for the release that a requirement pins, or that its archive or tag names."""
    name = item.name or _repository_name(item.location)
    numbered = _NUMBERED_LOCATION.search(item.location.partition("#")[0])
    if numbered:
        return recipes.named(name, numbered["tag"] or numbered["archive"])
    recipe = recipes.for_requirement(name, item.specifier)
    if recipe and item.location:
        # Which GPUs a branch has code for is known only once its files are here.
        archs = {key: value for key, value in recipe.archs.items() if key != "supported"}
        return recipe._replace(archs=archs)
    return recipe


def recipe_for_installed(distribution: Distribution, recipes: Recipes) -> Recipe | None:
    """The recipe for an installed package or an unpacked wheel, by its version and its files."""
    folders = [distribution.info, distribution.info.parent]
    if distribution.editable_folder:
        folders.append(distribution.editable_folder)
    return recipes.named(distribution.name, distribution.version, folders)


def _repository_name(url: str) -> str:
    if "subdirectory=" in url:
        return ""
    name = os.path.basename(url.partition("#")[0]).partition("@")[0].removesuffix(".git").lower()
    return {"transformerengine": "transformer-engine", "flash-attention": "flash-attn"}.get(
        name, name
    )


def of_command(situation: Situation) -> list[Subject]:
    """As far as can be told before the installer has fetched anything."""
    command, request = situation.command, situation.request
    if command.kind in (Kind.PIP, Kind.UV_PIP):
        present = distributions(situation.target.path) if situation.target else {}
        keeps = command.verb == "install" and not request.has(
            "-U", "--upgrade", "--force-reinstall", "--reinstall", "-I", "--ignore-installed"
        )
        wanted = [w for w in request.wanted if w.location or not (keeps and w.name in present)]
        return from_wanted(wanted, situation)
    if command.kind is Kind.UV_PROJECT:
        return (
            from_wanted(request.wanted, situation) if project_folder(command, situation.cwd) else []
        )
    if command.kind in (Kind.SETUP, Kind.NATIVE, Kind.FRONTEND):
        subject = from_tree(source_folder(situation), situation)
        return [_as_native(subject, situation) if command.kind is Kind.NATIVE else subject]
    return []


def _as_native(subject: Subject, situation: Situation) -> Subject:
    """make does not run the setup.py that may lie beside its makefile."""
    command, source = situation.command, subject.source
    if command.program == "nvcc":
        return Subject(subject.name, None, None, False, ("cuda",))
    if source is None or subject.recipe or command.verb.endswith("sh"):
        return subject
    is_bazel_tree = any((source.folder / name).is_file() for name in _BAZEL_FILES)
    if is_bazel_tree and command.verb.startswith(("bazel", "build.py", "configure")):
        return subject._replace(uses_torch=False, needs=())  # Bazel may fetch a toolkit itself
    # A CMake project may look for Torch only on request, or take a libtorch of its own.
    uses_torch = source.uses_torch and "cmake" in command.verb and situation.torch is not None
    return subject._replace(uses_torch=uses_torch, needs=("cuda",) * source.has_cuda)


def source_folder(situation: Situation) -> Path:
    command, cwd = situation.command, situation.cwd
    if command.kind is Kind.SETUP or command.verb.startswith("configure"):
        return Path(os.path.abspath(cwd / command.argv[command.start - 1])).parent
    named = option_value(command.arguments, "-S", "-C", "--directory")
    plain = [word for word in command.arguments if not word.startswith("-")]
    if command.verb.startswith("cmake"):
        named = next((word for word in plain if (cwd / word / "CMakeLists.txt").is_file()), None)
    elif command.kind is Kind.FRONTEND:
        named = next((item.location for item in situation.request.wanted if item.folder), None)
    return Path(os.path.abspath(cwd / named)) if named and os.path.isdir(cwd / named) else cwd
