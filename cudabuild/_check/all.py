"""Run the checks."""

from __future__ import annotations

from collections.abc import Iterable

from .._model import ERROR, WARNING, Finding
from .._settings import Settings
from . import architectures, compiler, libraries, machine, project, torch
from .scope import Scope


def check(scope: Scope) -> list[Finding]:
    findings = list(scope.toolchain.findings)
    for module in (project, torch, libraries, compiler, architectures, machine):
        findings += module.check(scope)
    raised = {
        code
        for subject in scope.subjects
        if subject.recipe
        for code, severity in subject.recipe.severity.items()
        if severity == ERROR
    }
    findings = [f._replace(severity=ERROR) if f.code in raised else f for f in findings]
    return apply_overrides(dict.fromkeys(findings), scope.situation.settings)


def apply_overrides(findings: Iterable[Finding], settings: Settings) -> list[Finding]:
    """An ignored error still shows, as a warning; an ignored warning does not."""
    kept = []
    for finding in findings:
        is_named = finding.code in settings.ignore
        if finding.severity == ERROR and (is_named or "all" in settings.ignore):
            kept.append(finding._replace(severity=WARNING))
        elif not is_named:
            kept.append(finding)
    return kept


def errors(findings: Iterable[Finding]) -> list[Finding]:
    return [finding for finding in findings if finding.severity == ERROR]
