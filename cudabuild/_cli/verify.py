"""`cudabuild verify`."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

from .._after_build import surroundings_of, try_import
from .._check.all import apply_overrides
from .._diagnose.verify import package as checks
from .._diagnose.verify.environment import check_environment, check_with_parts
from .._diagnose.verify.surroundings import Surroundings
from .._errors import UserError
from .._host.elf import SharedLibrary
from .._model import Finding
from .._pipeline import Call, scope_only
from .._plan.plan import make_plan
from .._recipes import canonical
from .._survey.installed import Distribution
from .._textfile import nearest
from .output import print_findings
from .parser import Parsed

_NAME_A_TARGET = "name a wheel, a shared library or an installed package"


def verify(call: Call, parsed: Parsed) -> int:
    scope = scope_only(call)
    surroundings = surroundings_of(scope)
    findings: list[Finding] = [] if call.packages else list(check_environment(surroundings))
    for name in call.packages:
        if os.path.isfile(name) or "/" in name or name.endswith((".whl", ".so")):
            findings += _check_path(Path(name), surroundings)
            continue
        package = _find_installed(name, surroundings)
        findings += check_with_parts(package, surroundings)
        if not getattr(parsed.options, "no_import", False):
            findings += try_import(package, make_plan(scope), surroundings, call.environ)
    findings = apply_overrides(dict.fromkeys(findings), scope.situation.settings)
    return print_findings(call, findings, parsed.options.format == "json", "no findings")


def _check_path(path: Path, surroundings: Surroundings) -> Iterator[Finding]:
    if not path.is_file():
        raise UserError(f"there is no file {path}", _NAME_A_TARGET)
    if path.suffix == ".whl":
        return iter(checks.check_wheel(path, surroundings))
    try:
        return checks.check_file(SharedLibrary(path), surroundings)
    except ValueError as error:
        raise UserError(str(error), _NAME_A_TARGET) from None


def _find_installed(name: str, surroundings: Surroundings) -> Distribution:
    present, target = surroundings.binaries.distributions, surroundings.binaries.target
    if canonical(name) not in present:
        hint = nearest(canonical(name), present)
        raise UserError(
            f"{name} is not installed in {target.python if target else 'the target'}",
            hint if hint.startswith("did") else "name its Python with --python",
        )
    return present[canonical(name)]
