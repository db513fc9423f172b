"""What an installed package needs in the job that uses it."""

from __future__ import annotations

import shlex
from collections.abc import Collection, Iterable
from pathlib import Path

from .._host import preloads
from .._model import Rank
from .._recipes import Recipe
from .._survey.layouts import SYSTEM_LIBRARY_FOLDERS
from .._survey.programs import entries
from .plan import Plan
from .variables import fill


def _recipes(names: Iterable[str], plan: Plan) -> list[Recipe]:
    return list(filter(None, map(plan.scope.situation.recipes.named, sorted(names))))


def _job_needs(names: Iterable[str], plan: Plan) -> tuple[dict[str, str], str]:
    """Give the variables to set, and the folder to put in front of LD_LIBRARY_PATH."""
    situation, toolchain = plan.scope.situation, plan.scope.toolchain
    variables: dict[str, str] = {}
    for recipe in _recipes(names, plan):
        variables |= fill(recipe.runtime, situation, toolchain, plan.view)
    # A package finds the wheels of its own environment by itself, and CUDA_HOME covers its parts.
    site = f"{situation.target.site}/" if situation.target else "//"
    toolkit, libraries = variables.get("CUDA_HOME"), variables.pop("LD_LIBRARY_PATH", "")
    needed = {
        name: value
        for name, value in variables.items()
        if name == "CUDA_HOME" or not (value.startswith(site) or value == toolkit)
    }
    sites = situation.target.site_folders if situation.target else ()
    is_preloaded = any(file.parent == Path(libraries) for file in preloads.every_file(sites))
    return needed, "" if is_preloaded or libraries in SYSTEM_LIBRARY_FOLDERS else libraries


def job_variables(names: Iterable[str], plan: Plan) -> dict[str, str]:
    variables, libraries = _job_needs(names, plan)
    listed = entries("LD_LIBRARY_PATH", plan.scope.situation.environ)
    if libraries and libraries not in listed:
        variables["LD_LIBRARY_PATH"] = ":".join([libraries, *listed])
    return variables


def job_lines(names: Collection[str], plan: Plan) -> list[str]:
    situation, toolchain = plan.scope.situation, plan.scope.toolchain
    recipes = _recipes(names, plan)
    variables, libraries = _job_needs(names, plan)
    lines = [f"export {name}={shlex.quote(value)}" for name, value in variables.items()]
    if libraries:
        rest = '"${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"'
        lines.append(f"export LD_LIBRARY_PATH={shlex.quote(libraries)}{rest}")
    compilers = [recipe.name for recipe in recipes if recipe.runtime_compiles]
    if compilers and toolchain.cuda:
        origins = [c.origin for c in toolchain.components.values() if c.rank is Rank.MODULE]
        origins += [toolchain.cxx.origin] if toolchain.cxx else []
        used = [
            m.name for m in situation.modules if any(m.name == origin.module for origin in origins)
        ]
        needed = [m.name for m in situation.modules if "MODULEPATH" in m.values or m.name in used]
        lines[:0] = [shlex.join(["module", "load", *needed])] if used else []
        lines.append(
            f'eval "$(cudabuild -q env)"  # if {" or ".join(compilers)} is to compile in the job'
        )
    return lines
