"""A fault that was found, with what mends it."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import Final, Literal, NamedTuple

from .fix import Fix

Severity = Literal["error", "warning"]
ERROR: Final = "error"
WARNING: Final = "warning"


class Finding(NamedTuple):
    code: str
    severity: Severity
    message: str
    fix: Fix


def errors(findings: Iterable[Finding]) -> list[Finding]:
    return [finding for finding in findings if finding.severity == ERROR]


def apply_ignores(findings: Iterable[Finding], ignored: Collection[str]) -> list[Finding]:
    """Drop repeats and ignored warnings. An ignored error still shows, as a warning."""
    kept = []
    for finding in dict.fromkeys(findings):
        is_named = finding.code in ignored
        if finding.severity == ERROR and (is_named or "all" in ignored):
            kept.append(finding._replace(severity=WARNING))
        elif not is_named:
            kept.append(finding)
    return kept
