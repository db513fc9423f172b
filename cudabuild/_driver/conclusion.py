"""A build's last words, and its record."""

from __future__ import annotations

import logging
import os
from pathlib import Path

from .._checks.compiles import check_compiles
from .._compile.progress import format_duration
from .._core.finding import ERROR, Finding, apply_ignores, errors
from .._core.storage import try_write_json
from .._core.versions import format_size, parse_size
from .._frontends.request import Activity
from .._runtime.rewrite.changes import REPAIRS, summarise
from . import caches, report
from .build import Build

_log = logging.getLogger(__name__)
_EXPLAINED_BELOW = "explained-below.json"


def conclude(build: Build, status: int, seconds: float) -> None:
    call, tally = build.call, build.session.compiles.tally
    _summarise(build, seconds)
    if build.session.hook.met or build.built:
        caches.prune_wheels(call.storage, parse_size(call.settings.cache_size) // 2)
    found = check_compiles(tally, build.survey.cluster, call.settings.partition, call.environ)
    build.findings += apply_ignores(found, call.settings.ignore)
    if status and not errors(build.findings):
        build.findings += _explain(build)
    call.console.report(build.findings)
    outer = call.for_nested.session
    if status and errors(build.findings) and os.path.isdir(outer):
        try_write_json(Path(outer, _EXPLAINED_BELOW), {"format": 1})
    if build.job_lines:
        call.console.say("\n  ".join(["put this in your job script:", *build.job_lines]))


def _summarise(build: Build, seconds: float) -> None:
    """Say what was changed and compiled."""
    compiles, console = build.session.compiles, build.call.console
    tally, admission = compiles.tally, compiles.admission
    for line in summarise(change for change in tally.changes if change.kind in REPAIRS):
        console.say(line)
    others = [change for change in tally.changes if change.kind not in REPAIRS]
    for line in summarise(others):
        console.detail(line)
    said = []
    if tally.compiled or tally.cached:
        parts = [f"{tally.compiled} compiled", f"{tally.cached} from the cache"]
        parts += [f"{len(files)} on {node}" for node, files in compiles.remote_compiles.items()]
        if admission.retries:
            parts.append(f"{admission.retries} retried")
        if admission.peak:
            parts.append(f"at most {format_size(admission.peak)} each")
        said.append(f"{', '.join(parts)}, in {format_duration(seconds)}")
    if not console.verbose and any(change.kind != "precompiled" for change in others):
        said.append("flags were changed (-v says how)")
    if said:
        console.say("; ".join(said))


def _explain(build: Build) -> list[Finding]:
    call, log_file = build.call, build.session.record.log
    if call.request.activity is Activity.ENVIRONMENT:
        return []  # the cudabuild that ran its pip has spoken
    if (
        call.request.activity is Activity.NATIVE
        and (build.session.folder / _EXPLAINED_BELOW).exists()
    ):
        return []  # by the one that knew the Python and the package
    from .verification import diagnoser_of

    diagnoser = diagnoser_of(build.survey)
    config_log = call.cwd / "config.log"
    try:
        with log_file.open("rb") as log:
            log.seek(build.log_start)
            cause = diagnoser.diagnose(log)[0]
        if call.request.configure_script and config_log.exists():
            better = diagnoser.diagnose_configure(config_log)[0]
            cause = cause if better.code == "unknown" else better
    except OSError as error:
        _log.debug("the failure cannot be explained: %s", error)
        return []
    call.console.say(f"the build failed; its log is {log_file}", urgent=True)
    return [cause] if cause.severity == ERROR else []


def save_record(build: Build, status: int | None, seconds: float) -> None:
    call, session, compiles = build.call, build.session, build.session.compiles
    findings = list(dict.fromkeys([*build.survey.findings, *build.findings]))
    session.record.save(
        {
            "command": call.frontend.argv,
            "cwd": str(call.cwd),
            "status": status,
            **report.as_json(build.plan),
            "levers": report.levers(build.plan),
            "changes": compiles.tally.counts_of_changes(),
            "messages": call.console.said,
            "findings": report.findings_as_json(findings, call.console.invocation),
            "timings": {
                "total": round(seconds, 2),
                "steps": session.timings,
                "files": compiles.admission.seconds,
            },
            "compiled": compiles.tally.compiled,
            "cached": compiles.tally.cached,
            "wheels_reused": compiles.tally.wheels_reused,
            "remote": compiles.remote_compiles,
            "specs": [package.spec.to_json() for package in build.built.values()],
        }
    )
