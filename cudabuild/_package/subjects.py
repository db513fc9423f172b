"""The packages and projects that a command is going to build, and what each needs."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from .._compile.memory import largest_compile_memory
from .._core.errors import UserError
from .._core.finding import ERROR, WARNING, Severity
from .._core.process import Environ
from .._core.requirements import Wanted, parse_wanted
from .._frontends.request import Activity, NativeTool, Request
from .._host.installed import Distribution, find_distribution
from .._host.python import TargetPython
from .._host.torch import Torch
from .recipes import Recipe, Recipes
from .source import Source, read_source, release_number

_BAZEL_FILES = ("WORKSPACE", "WORKSPACE.bazel", "MODULE.bazel")
_NUMBERED_LOCATION = (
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
        """Whether it has to do with CUDA or torch at all."""
        return self.uses_torch or bool(self.needs or self.recipe)

    @property
    def may_be_for_gpu(self) -> bool:
        """Of a tree that merely has CUDA files, only the wheel will tell."""
        return self.is_ours or bool(self.source and self.source.has_cuda)


class Subjects(tuple[Subject, ...]):
    @property
    def uses_torch(self) -> bool:
        return any(subject.uses_torch for subject in self)

    @property
    def recipes(self) -> list[Recipe]:
        """Those of the subjects that will compile something."""
        return [subject.recipe for subject in self if subject.recipe and subject.needs]

    @property
    def compile_memory(self) -> int:
        return largest_compile_memory(s.recipe.compile_memory_gib for s in self if s.recipe)

    def who_needs(self, component: str) -> str:
        return ", ".join(subject.name for subject in self if component in subject.needs)

    def severity_for(self, component: str) -> Severity:
        """A fault in a component is an error only for a build that uses it."""
        return ERROR if self.who_needs(component) else WARNING


class SubjectFinder(NamedTuple):
    recipes: Recipes
    request: Request
    torch: Torch | None
    environ: Environ

    def of_command(self, python: TargetPython | None) -> list[Subject]:
        """Give them as far as can be told before the installer has fetched anything."""
        request = self.request
        if request.source_folder:
            tree = self.of_tree(request.source_folder)
            return [self._as_native(tree) if request.activity is Activity.NATIVE else tree]
        kept_in = python.path if python and request.keeps_installed else ()
        return [
            subject
            for item in request.wanted
            if (subject := self._of_wanted(item))
            and (item.location or not find_distribution(item.name, kept_in))
        ]

    def of_operands(self, names: Iterable[str]) -> list[Subject]:
        """Give those that were named to `doctor` or `env`: each is taken for an extension."""
        found = []
        for name in names:
            is_folder = Path(name).is_dir()
            if not is_folder and name.startswith((".", "/")):
                raise UserError(f"there is no folder {name}", "name a package, or a source tree")
            item = parse_wanted(str(Path(name).absolute()) if is_folder else name)
            subject = self.of_tree(item.folder) if item.folder else self._of_wanted(item)
            found.append(subject or Subject(name, None, None, True, ("cuda",)))
        return found

    def of_tree(self, folder: Path) -> Subject:
        source = read_source(folder)
        added = self.request.extra_build_requirements.get(source.name, ())
        source = source._replace(build_requires=source.build_requires + added)
        recipe = self.recipes.for_tree(folder, source.name, release_number(source))
        if self.torch is None and source.torch_is_optional:
            source = source._replace(uses_torch=False)
        needs = recipe.components({**self.environ, **self.request.variables}) if recipe else ()
        builds_for_cpu = source.cuda_is_optional and self.torch is not None and not self.torch.cuda
        is_asked_for = recipe is None or (recipe.torch and recipe.compiles(self.environ))
        if source.uses_torch and source.has_cuda and is_asked_for and not builds_for_cpu:
            needs = tuple(dict.fromkeys(("cuda", *needs)))
        uses_torch = source.uses_torch or bool(recipe and recipe.torch)
        name = source.name or (recipe.name if recipe else folder.name)
        return Subject(name, recipe, source, uses_torch, needs)

    def _of_wanted(self, item: Wanted) -> Subject | None:
        if item.folder:
            subject = self.of_tree(item.folder)
            return subject if subject.is_ours else None
        recipe = recipe_for_wanted(item, self.recipes)
        if recipe is None or item.location.endswith(".whl") or item.has_marker:
            return None
        needs = recipe.components(self.environ)
        return Subject(recipe.name, recipe, None, recipe.torch and bool(needs), needs)

    def _as_native(self, subject: Subject) -> Subject:
        """make does not run the setup.py that may lie beside its makefile."""
        tool, source = self.request.tool, subject.source
        if tool is NativeTool.NVCC:
            return Subject(subject.name, None, None, False, ("cuda",))
        if source is None or subject.recipe or tool is NativeTool.SHELL_SCRIPT:
            return subject
        is_bazel_tree = any((source.folder / name).is_file() for name in _BAZEL_FILES)
        if is_bazel_tree and tool in (NativeTool.BAZEL, NativeTool.CONFIGURE):
            return subject._replace(uses_torch=False, needs=())  # Bazel may fetch a toolkit itself
        # A CMake project may look for Torch only on request, or take a libtorch of its own.
        uses_torch = source.uses_torch and tool is NativeTool.CMAKE and self.torch is not None
        return subject._replace(uses_torch=uses_torch, needs=("cuda",) if source.has_cuda else ())


def recipe_for_wanted(item: Wanted, recipes: Recipes) -> Recipe | None:
    """Give the recipe for the release that a requirement pins, or that its archive or tag names."""
    name = item.name or recipes.name_of_repository(_repository_name(item.location))
    numbered = item.location and re.search(_NUMBERED_LOCATION, item.location.partition("#")[0])
    if numbered:
        return recipes.named(name, numbered["tag"] or numbered["archive"])
    recipe = recipes.for_requirement(name, item.specifier)
    if recipe and item.location:
        # Which GPUs a branch has code for is known only once its files are here.
        archs = {key: value for key, value in recipe.archs.items() if key != "supported"}
        return recipe._replace(archs=archs)
    return recipe


def recipe_for_installed(distribution: Distribution, recipes: Recipes) -> Recipe | None:
    """Give the recipe for an installed package or an unpacked wheel, by its version and files."""
    folders = [distribution.info, distribution.site]
    if distribution.editable_folder:
        folders.append(distribution.editable_folder)
    return recipes.named(distribution.name, distribution.version, folders)


def _repository_name(url: str) -> str:
    if "subdirectory=" in url:
        return ""
    return os.path.basename(url.partition("#")[0]).partition("@")[0].removesuffix(".git").lower()
