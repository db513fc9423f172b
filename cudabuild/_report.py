"""A plan and a finished build, in words and as JSON."""

from __future__ import annotations

import shlex
from collections.abc import Iterator

from ._archs import show_archs
from ._core.fix_text import Invocation, render
from ._model import Finding
from ._plan.plan import Plan
from ._resolve.compiler import show
from ._textfile import Table
from ._versions import dotted


def findings_as_json(findings: list[Finding], invocation: Invocation) -> list[Table]:
    return [{**f._asdict(), "fix": str(render(f.fix, invocation))} for f in findings]


def as_json(plan: Plan) -> Table:
    situation, toolchain = plan.scope.situation, plan.scope.toolchain
    components: dict[str, Table] = {
        name: {
            "root": str(component.root),
            "version": dotted(component.version),
            "origin": str(component.origin),
            "include": str(component.include),
            "lib": component.lib and str(component.lib),
        }
        for name, component in toolchain.components.items()
    }
    compilers = {
        role: {
            "path": c.command[0],
            "family": c.family,
            "version": dotted(c.version),
            "origin": str(c.origin),
        }
        for role, c in (("cc", toolchain.cc), ("cxx", toolchain.cxx))
        if c
    }
    torch = situation.torch
    return {
        "env": plan.exports(),
        "reasons": {
            name: v.reason for name, v in (plan.variables | plan.package_variables).items()
        },
        "components": components,
        "compilers": compilers,
        "archs": list(map(str, toolchain.architectures.archs)),
        "archs_origin": toolchain.architectures.origin,
        "modules": [module.name for module in situation.modules],
        "python": situation.target and str(situation.target.python),
        "torch": torch
        and {"version": torch.version, "cuda": dotted(torch.cuda), "root": str(torch.folder)},
        "notes": list(plan.notes),
    }


def toolchain_lines(plan: Plan) -> Iterator[str]:
    situation, toolchain = plan.scope.situation, plan.scope.toolchain
    target, torch, chosen = situation.target, situation.torch, toolchain.architectures
    rows = [("modules", " ".join(module.name for module in situation.modules) or "none")]
    rows.append(("python", f"{dotted(target.version)}  {target.python}" if target else "none"))
    rows.append(("torch", f"{torch.version}  {torch.folder}" if torch else "none"))
    rows += [] if toolchain.cuda else [("cuda", "none")]
    for name, component in toolchain.components.items():
        rows.append(
            (name, f"{dotted(component.version) or '-'}  {component.root}  ({component.origin})")
        )
    for role, compiler in (("cc", toolchain.cc), ("cxx", toolchain.cxx)):
        rows.append((role, f"{show(compiler)}  ({compiler.origin})" if compiler else "none"))
    rows.append(("archs", f"{show_archs(chosen.archs)}  ({chosen.origin})"))
    rows.append(("jobs", f"{plan.jobs.slots}  ({plan.jobs.origin})"))
    yield from (f"{name:<11}{text}" for name, text in rows)
    yield from (f"note: {note}" for note in plan.notes)


def levers(plan: Plan) -> dict[str, bool]:
    settings = plan.scope.situation.settings
    names = ("drop_debug", "pch", "merge", "wheel_cache", "admission")
    state = {"narrow_archs": bool(plan.shim.narrow), "object_cache": bool(plan.shim.ccache)}
    return state | {name: getattr(settings, name) for name in names}


def dry_run_lines(plan: Plan) -> Iterator[str]:
    yield from toolchain_lines(plan)
    yield "levers     " + ", ".join(
        f"{name} {'on' if on else 'off'}" for name, on in levers(plan).items()
    )
    yield "variables:"
    for name, variable in (plan.variables | plan.package_variables).items():
        value = (
            ":".join([*variable.prepended, f"${name}"]) if variable.prepended else variable.value
        )
        yield f"  {name}={value}  ({variable.reason})"
    yield "steps:"
    for number, step in enumerate(plan.steps, 1):
        yield f"  {number}. {step.text}" + (f":\n     {shlex.join(step.argv)}" if step.argv else "")
    for subject in plan.scope.subjects:
        if subject.uses_torch and (subject.source or subject.recipe):
            how = f"the recipe for {subject.recipe.name}" if subject.recipe else "no recipe"
            yield f"     {subject.name} is built against the installed torch ({how})"


def headline(plan: Plan) -> str:
    toolchain, torch = plan.scope.toolchain, plan.scope.situation.torch
    kinds = plan.scope.situation.kinds
    parts = [
        f"{kinds[name].title} {dotted(component.version)} ({component.origin})"
        for name, component in toolchain.components.items()
        if name == "cuda" or plan.scope.who_needs(name)
    ]
    parts += [f"{toolchain.cxx.family} {dotted(toolchain.cxx.version)}"] if toolchain.cxx else []
    parts += [f"torch {torch.version}"] if torch else []
    chosen = toolchain.architectures
    parts += [f"for {show_archs(chosen.archs)} ({chosen.origin})"] if toolchain.cuda else []
    return "; ".join([*parts, f"{plan.jobs.slots} jobs"])
