"""What an installed package needs in the job that uses it."""

from __future__ import annotations

import shlex
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from .._core.process import Environ, path_entries
from .._host import preloads
from .._host.modules import Module
from .._host.system import SYSTEM_LIBRARY_FOLDERS
from .._toolchain.model import Rank, Toolchain
from .._toolchain.view import View
from .placeholders import fill_placeholders
from .recipes import Recipes


class JobNeeds(NamedTuple):
    variables: dict[str, str]
    library_folder: str  # to put in front of LD_LIBRARY_PATH
    compiling_packages: list[str]  # those that may compile in the job
    modules: list[str]  # for them

    def changes_to(self, environ: Environ) -> dict[str, str]:
        changes = {name: v for name, v in self.variables.items() if environ.get(name) != v}
        listed = path_entries("LD_LIBRARY_PATH", environ)
        if self.library_folder and self.library_folder not in listed:
            changes["LD_LIBRARY_PATH"] = ":".join([self.library_folder, *listed])
        return changes

    def script_lines(self) -> list[str]:
        lines = [shlex.join(["module", "load", *self.modules])] if self.modules else []
        lines += [f"export {name}={shlex.quote(value)}" for name, value in self.variables.items()]
        if self.library_folder:
            rest = '"${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"'
            lines.append(f"export LD_LIBRARY_PATH={shlex.quote(self.library_folder)}{rest}")
        if self.compiling_packages:
            names = " or ".join(self.compiling_packages)
            lines.append(f'eval "$(cudabuild -q env)"  # if {names} is to compile in the job')
        return lines


def find_job_needs(
    names: Iterable[str], recipes: Recipes, view: View, loaded: Sequence[Module]
) -> JobNeeds:
    toolchain, python = view.toolchain, view.toolchain.python
    known = list(filter(None, map(recipes.named, sorted(names))))
    variables: dict[str, str] = {}
    for recipe in known:
        variables |= fill_placeholders(recipe.runtime, view)
    libraries = variables.pop("LD_LIBRARY_PATH", "")
    preloaded = preloads.every_file(python.site_folders) if python and libraries else []
    if libraries in SYSTEM_LIBRARY_FOLDERS or Path(libraries) in [f.parent for f in preloaded]:
        libraries = ""
    # A package finds the wheels of its own environment by itself, and CUDA_HOME covers its parts.
    needed = {
        name: value
        for name, value in variables.items()
        if name == "CUDA_HOME"
        or not (
            value == variables.get("CUDA_HOME") or (python and python.site in Path(value).parents)
        )
    }
    compiling = [recipe.name for recipe in known if recipe.runtime_compiles and toolchain.cuda]
    return JobNeeds(needed, libraries, compiling, _modules(toolchain, loaded) if compiling else [])


def _modules(toolchain: Toolchain, loaded: Sequence[Module]) -> list[str]:
    """Give those that the toolchain came from, with those that make them available."""
    origins = [c.origin for c in toolchain.components.values() if c.rank is Rank.MODULE]
    if toolchain.cxx:
        origins.append(toolchain.cxx.origin)
    used = {origin.module for origin in origins} & {module.name for module in loaded}
    return [m.name for m in loaded if used and (m.name in used or "MODULEPATH" in m.values)]
