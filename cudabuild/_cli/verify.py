"""`cudabuild verify`."""

from __future__ import annotations

import os
from pathlib import Path

from .._check.all import apply_overrides
from .._check.scope import Scope
from .._errors import UserError
from .._model import ERROR, Finding
from .._pipeline import Call, scope_only
from .._plan.plan import make_plan
from .._plan.runtime import job_lines
from .._recipes import canonical
from .._survey.installed import Distribution, distributions
from .._survey.source import requirement_name
from .._textfile import nearest
from .._verify import binary, package
from .._verify.elf import Library
from .._verify.importing import check_import
from .._verify.loader import Loader
from .output import print_findings
from .parser import Parsed


def verify(call: Call, parsed: Parsed) -> int:
    scope = scope_only(call)
    situation, loader = scope.situation, Loader(scope.situation)
    present = distributions(situation.target.path) if situation.target else {}
    findings: list[Finding] = []
    for name in call.packages:
        if os.path.isfile(name) or "/" in name or name.endswith((".whl", ".so")):
            findings += _file(Path(name), scope, loader)
        else:
            findings += _package(
                name, present, scope, loader, not getattr(parsed.options, "no_import", False)
            )
    if not call.packages:
        findings = _environment(present, scope, loader)
    findings = apply_overrides(dict.fromkeys(findings), situation.settings)
    return print_findings(call, findings, parsed.options.format == "json", "no findings")


def _file(path: Path, scope: Scope, loader: Loader) -> list[Finding]:
    if not path.is_file():
        raise UserError(
            f"there is no file {path}", "name a wheel, a shared library or an installed package"
        )
    if path.suffix == ".whl":
        return package.check_wheel(path, scope, loader)
    try:
        library = Library(path)
    except ValueError as error:
        raise UserError(
            str(error), "name a wheel, a shared library or an installed package"
        ) from None
    rebuild, chosen = "cudabuild COMMAND-THAT-BUILT-IT", scope.toolchain.architectures
    findings = list(binary.check(library, scope, loader, rebuild))
    wanted = chosen.archs if chosen.known else ()
    return [
        *findings,
        *binary.check_architectures(path.name, library.gpu_code(), wanted, chosen.stated, rebuild),
    ]


def _package(
    name: str, present: dict[str, Distribution], scope: Scope, loader: Loader, imports: bool
) -> list[Finding]:
    distribution = present.get(canonical(name))
    if distribution is None:
        python = scope.situation.target.python if scope.situation.target else "the target"
        hint = nearest(canonical(name), present)
        raise UserError(
            f"{name} is not installed in {python}",
            hint if hint.startswith("did") else "name its Python with --python",
        )
    # A package such as transformer-engine keeps its binaries in a part of its own.
    parts = [
        n
        for n in map(requirement_name, distribution.requires)
        if n.startswith(f"{distribution.name}-")
    ]
    members = [
        distribution,
        *(present[n] for n in dict.fromkeys(parts) if n in present and present[n].is_built_locally),
    ]
    findings = [f for member in members for f in package.check_installed(member, scope, loader)]
    findings += package.check_prebuilt_parts(distribution.name, scope, loader)
    if imports:
        findings += check_import(
            distribution, scope, job_lines([distribution.name], make_plan(scope))
        )
    return findings


def _environment(present: dict[str, Distribution], scope: Scope, loader: Loader) -> list[Finding]:
    """Every locally built extension; all that are stale share one command that rebuilds them."""
    built = [d for d in present.values() if d.name != "torch" and (d.stamp or d.is_built_locally)]
    stale = [d for d in built if package.is_stale(d, scope, loader)]
    findings = [
        f for d in built if d not in stale for f in package.check_installed(d, scope, loader)
    ]
    if stale:
        message = (
            f"built for another torch than the installed one: {', '.join(d.name for d in stale)}"
        )
        findings.append(
            Finding("built-for-other-torch", ERROR, message, package.rebuild_command(stale, scope))
        )
    return findings
