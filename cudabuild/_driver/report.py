"""A plan and its findings, in words and as JSON."""

from __future__ import annotations

import shlex
from collections.abc import Iterable, Iterator

from .._core.archs import format_archs
from .._core.files import Table
from .._core.finding import Finding
from .._core.fix_text import Invocation, render
from .._core.versions import format_version
from .._host.compilers import Compiler
from .._toolchain.model import Component
from .._toolchain.variables import Variable
from .plan import Plan


def findings_as_json(findings: Iterable[Finding], invocation: Invocation) -> list[Table]:
    return [{**f._asdict(), "fix": str(render(f.fix, invocation))} for f in findings]


def as_json(plan: Plan) -> Table:
    toolchain = plan.survey.toolchain
    python, torch, variables = toolchain.python, toolchain.torch, _variables(plan)
    compilers = {"cc": toolchain.cc, "cxx": toolchain.cxx}
    return {
        "env": plan.exports(),
        "reasons": {name: variable.reason for name, variable in variables.items()},
        "components": {name: _component(found) for name, found in toolchain.components.items()},
        "compilers": {role: _compiler(found) for role, found in compilers.items() if found},
        "archs": list(map(str, toolchain.architectures.archs)),
        "archs_origin": str(toolchain.architectures.origin),
        "modules": [module.name for module in plan.survey.hints.modules],
        "python": python and str(python.executable),
        "torch": torch
        and {
            "version": torch.version,
            "cuda": format_version(torch.cuda),
            "root": str(torch.folder),
        },
        "notes": list(plan.notes),
    }


def _variables(plan: Plan) -> dict[str, Variable]:
    return {**plan.variables, **plan.package_variables}


def _component(component: Component) -> Table:
    return {
        "root": str(component.root),
        "version": format_version(component.version),
        "origin": str(component.origin),
        "include": str(component.include),
        "lib": component.lib and str(component.lib),
    }


def _compiler(compiler: Compiler) -> Table:
    return {
        "path": compiler.command[0],
        "family": compiler.family,
        "version": format_version(compiler.version),
        "origin": str(compiler.origin),
    }


def toolchain_lines(plan: Plan) -> Iterator[str]:
    toolchain = plan.survey.toolchain
    python, torch, chosen = toolchain.python, toolchain.torch, toolchain.architectures
    rows = {
        "modules": " ".join(module.name for module in plan.survey.hints.modules),
        "python": python and f"{format_version(python.version)}  {python.executable}",
        "torch": torch and f"{torch.version}  {torch.folder}",
        "cuda": "",
    }
    for name, found in toolchain.components.items():
        rows[name] = f"{format_version(found.version) or '-'}  {found.root}  ({found.origin})"
    for role, compiler in (("cc", toolchain.cc), ("cxx", toolchain.cxx)):
        rows[role] = compiler and f"{compiler}  ({compiler.origin})"
    rows["archs"] = f"{format_archs(chosen.archs)}  ({chosen.origin})"
    rows["jobs"] = f"{plan.jobs.slots}  ({plan.jobs.reason})"
    yield from (f"{name:<11}{text or 'none'}" for name, text in rows.items())
    yield from (f"note: {note}" for note in plan.notes)


def levers(plan: Plan) -> dict[str, bool]:
    names = ["drop_debug", "wheel_cache", "admission"]
    names += ["side_by_side", "trim_headers", "nvcc_steps"]
    state = {"narrow_archs": bool(plan.shim.narrow), "object_cache": bool(plan.shim.objects)}
    state |= {"merge": False, "pch": False}  # levers of release 0.1.0, whose keys scripts may read
    return state | {name: getattr(plan.inputs.settings, name) for name in names}


def dry_run_lines(plan: Plan) -> Iterator[str]:
    yield from toolchain_lines(plan)
    states = (f"{name} {'on' if is_on else 'off'}" for name, is_on in levers(plan).items())
    yield f"levers     {', '.join(states)}"
    yield "variables:"
    for name, (value, reason, prepended) in _variables(plan).items():
        yield f"  {name}={':'.join([*prepended, f'${name}']) if prepended else value}  ({reason})"
    yield "steps:"
    for number, step in enumerate(plan.steps, 1):
        yield f"  {number}. {step.text}" + (f":\n     {shlex.join(step.argv)}" if step.argv else "")
    for subject in plan.survey.subjects:
        if subject.uses_torch and (subject.source or subject.recipe):
            how = f"the recipe for {subject.recipe.name}" if subject.recipe else "no recipe"
            yield f"     {subject.name} is built against the installed torch ({how})"


def headline(plan: Plan) -> str:
    toolchain, chosen = plan.survey.toolchain, plan.survey.toolchain.architectures
    parts = [
        f"{toolchain.kinds[name].title} {format_version(found.version)} ({found.origin})"
        for name, found in toolchain.components.items()
        if name == "cuda" or plan.survey.subjects.who_needs(name)
    ]
    if toolchain.cxx:
        parts.append(f"{toolchain.cxx.family} {format_version(toolchain.cxx.version)}")
    if toolchain.torch:
        parts.append(f"torch {toolchain.torch.version}")
    if toolchain.cuda:
        parts.append(f"for {format_archs(chosen.archs)} ({chosen.origin})")
    return "; ".join([*parts, f"{plan.jobs.slots} jobs"])
