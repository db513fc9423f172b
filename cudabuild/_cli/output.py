"""Results, on stdout."""

from __future__ import annotations

import json

from .._core.console import describe
from .._core.files import Table
from .._core.finding import Finding, errors
from .._driver.report import findings_as_json
from .._driver.survey import Call


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2, default=str))


def print_findings(
    call: Call, findings: list[Finding], as_json: bool, when_none: str, more: Table | None = None
) -> int:
    """Gives the exit status: 1 with an error among them."""
    masker, invocation = call.console.masker, call.console.invocation
    if as_json:
        print_json(
            masker.data({"findings": findings_as_json(findings, invocation), **(more or {})})
        )
    else:
        print(masker.text("\n".join(describe(f, invocation) for f in findings) or when_none))
    return 1 if errors(findings) else 0
