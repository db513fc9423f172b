"""`cudabuild verify`."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

from .._core.errors import UserError
from .._core.files import closest
from .._core.finding import Finding, apply_ignores
from .._core.requirements import canonical_name
from .._diagnose.verify import package as checks
from .._diagnose.verify.environment import check_environment, check_with_parts
from .._diagnose.verify.surroundings import Surroundings
from .._driver.plan import make_plan
from .._driver.survey import Call, survey
from .._driver.verification import check_job_variables, surroundings_of, try_import
from .._host.elf import SharedLibrary
from .._host.installed import Distribution
from .output import print_findings
from .parser import Parsed

_NAME_A_TARGET = "name a wheel, a shared library or an installed package"
_LIKENESS_OF_A_TYPO = 0.8  # among hundreds of packages, some name is always half alike


def main(call: Call, parsed: Parsed) -> int:
    found = survey(call._replace(operands=()))  # they name what is built, not what to build
    surroundings = surroundings_of(found)
    findings: list[Finding] = []
    if not call.operands:
        installed = surroundings.binaries.distributions.values()
        findings += check_environment(surroundings)
        findings += check_job_variables(installed, found, surroundings)
    for name in call.operands:
        if os.path.isfile(name) or "/" in name or name.endswith((".whl", ".so")):
            findings += _check_path(Path(name), surroundings)
            continue
        package = _find_installed(name, surroundings)
        findings += check_with_parts(package, surroundings)
        if parsed.has("no_import"):
            findings += check_job_variables([package], found, surroundings)
        else:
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
        close = closest(canonical_name(name), present, _LIKENESS_OF_A_TYPO)
        raise UserError(
            f"{name} is not installed in {target.executable if target else 'the target'}",
            f"did you mean {close}?" if close else "install it, or name its Python with --python",
        )
    return present[canonical_name(name)]
