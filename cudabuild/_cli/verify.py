"""`cudabuild verify`."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

from .._core.errors import UserError
from .._core.files import suggest
from .._core.finding import Finding, apply_ignores
from .._core.requirements import canonical_name
from .._diagnose.verify import package as checks
from .._diagnose.verify.environment import check_environment, check_with_parts
from .._diagnose.verify.surroundings import Surroundings
from .._driver.plan import make_plan
from .._driver.survey import Call, survey
from .._driver.verification import surroundings_of, try_import
from .._host.elf import SharedLibrary
from .._host.installed import Distribution
from .output import print_findings
from .parser import Parsed

_NAME_A_TARGET = "name a wheel, a shared library or an installed package"


def main(call: Call, parsed: Parsed) -> int:
    found = survey(call._replace(operands=()))  # they name what is built, not what to build
    surroundings = surroundings_of(found)
    findings: list[Finding] = [] if call.operands else list(check_environment(surroundings))
    for name in call.operands:
        if os.path.isfile(name) or "/" in name or name.endswith((".whl", ".so")):
            findings += _check_path(Path(name), surroundings)
            continue
        package = _find_installed(name, surroundings)
        findings += check_with_parts(package, surroundings)
        if not parsed.has("no_import"):
            findings += try_import(package, make_plan(found), surroundings, call.environ)
    findings = apply_ignores(findings, call.settings.ignore)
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
    if canonical_name(name) not in present:
        raise UserError(
            f"{name} is not installed in {target.executable if target else 'the target'}",
            suggest(canonical_name(name), present, "name its Python with --python"),
        )
    return present[canonical_name(name)]
