"""Results, on stdout."""

from __future__ import annotations

import json

from .._check.all import errors
from .._console import describe
from .._model import Finding
from .._pipeline import Call
from .._report import findings_as_json
from .._textfile import Table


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
