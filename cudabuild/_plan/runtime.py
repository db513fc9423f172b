"""What an installed package needs in the job that uses it."""

from __future__ import annotations

import shlex
from collections.abc import Iterable

from .._model import Rank
from .._survey.layouts import SYSTEM_LIBRARY_FOLDERS
from .plan import Plan
from .variables import fill


def job_lines(names: Iterable[str], plan: Plan) -> list[str]:
    situation, toolchain = plan.scope.situation, plan.scope.toolchain
    recipes = [recipe for name in sorted(names) if (recipe := situation.recipes.named(name))]
    variables: dict[str, str] = {}
    for recipe in recipes:
        variables |= fill(recipe.runtime, situation, toolchain, plan.view)
    # A package finds the wheels of its own environment by itself, and CUDA_HOME covers its parts.
    site = f"{situation.target.site}/" if situation.target else "//"
    toolkit, libraries = variables.get("CUDA_HOME"), variables.pop("LD_LIBRARY_PATH", "")
    lines = [
        f"export {name}={shlex.quote(value)}"
        for name, value in variables.items()
        if name == "CUDA_HOME" or not (value.startswith(site) or value == toolkit)
    ]
    if libraries and libraries not in SYSTEM_LIBRARY_FOLDERS:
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
