"""A build's last words, and its record."""

from __future__ import annotations

import os
from pathlib import Path

from .._checks.compiles import check_compiles
from .._compile.progress import format_duration
from .._compile.rebuilds import warn_of
from .._core.finding import ERROR, Finding, apply_ignores, errors
from .._core.storage import try_write_json
from .._core.versions import format_size, parse_size
from .._frontends.request import Activity
from .._runtime.rewrite.changes import ALTER_NO_FLAG, ALWAYS_SAID, summarise
from .._runtime.rewrite.search_paths import is_inside
from . import caches, products, report
from .build import Build

_EXPLAINED_BELOW = "explained-below.json"


def conclude(build: Build, status: int, seconds: float) -> None:
    call, tally = build.call, build.session.compiles.tally
    if build.session.hook.met or build.built:
        caches.prune_wheels(call.storage, parse_size(call.settings.cache_size) // 2)
    found = check_compiles(tally, build.survey.cluster, call.settings.partition, call.environ)
    build.findings += apply_ignores(found, call.settings.ignore)
    causes = _explain(build) if status and not errors(build.findings) else None
    build.findings += causes or []
    left_out = _settle_dumps(build, causes[0] if causes else None)
    if build.command_has_run and (passed_over := _passed_over(build)):
        warn_of(passed_over, call.cwd)
    _summarise(build, seconds)
    for line in products.describe_compile_commands(build):
        call.console.say(line)
    for line in products.describe_products(build) if status == 0 else ():
        call.console.say(line)
    if causes is not None:
        whole = f", with {left_out} lines that are left out here," if left_out else ""
        log = build.session.record.log
        call.console.say(f"the build failed; its log{whole} is {log}", urgent=True)
    call.console.report(build.findings)
    outer = call.for_nested.session
    if status and errors(build.findings) and os.path.isdir(outer):
        try_write_json(Path(outer, _EXPLAINED_BELOW), {"format": 1})
    if status == 0 and os.path.isdir(outer):
        try_write_json(Path(outer, products.BUILT_BELOW), {"format": 1})
    if build.job_lines:
        call.console.say("\n  ".join(["put this in your job script:", *build.job_lines]))


def _passed_over(build: Build) -> set[str]:
    """Whether an ordinary package is built again is for the installer to say."""
    if build.call.request.activity is not Activity.PACKAGES:
        return build.passed_over
    subjects = [*build.survey.subjects, *(package.subject for package in build.built.values())]
    trees = [str(one.source.folder.resolve()) for one in subjects if one.source]
    return {path for path in build.passed_over if is_inside(path, trees)}


def _settle_dumps(build: Build, cause: Finding | None) -> int:
    """Show what was kept off the screen, unless `cause` stands for it. Give the lines left out."""
    dumps, lines = build.session.dumps, build.session.dumps.held_lines
    if lines and cause and build.session.record.is_whole:
        from .._diagnose.explain.scan import is_own_error

        if cause.code != "unknown" or any(map(is_own_error, lines)):
            dumps.drop()
            return len(lines)
    dumps.release()
    return 0


def _summarise(build: Build, seconds: float) -> None:
    """Say what was changed and compiled."""
    compiles, console = build.session.compiles, build.call.console
    tally, admission = compiles.tally, compiles.admission
    for line in summarise(change for change in tally.changes if change.kind in ALWAYS_SAID):
        console.say(line)
    others = [change for change in tally.changes if change.kind not in ALWAYS_SAID]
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
    if not console.verbose and any(change.kind not in ALTER_NO_FLAG for change in others):
        said.append("flags were changed (-v says how)")
    if said:
        console.say("; ".join(said))


def _explain(build: Build) -> list[Finding] | None:
    """Give the cause that the log shows, if any; None if the log is not ours to explain."""
    call = build.call
    if call.request.activity is Activity.ENVIRONMENT:
        return None  # the cudabuild that ran its pip has spoken
    if (
        call.request.activity is Activity.NATIVE
        and (build.session.folder / _EXPLAINED_BELOW).exists()
    ):
        return None  # by the one that knew the Python and the package
    from .failure import find_cause  # late: few builds fail

    cause = find_cause(build)
    if cause is None:
        return None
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
            "debug_info": build.plan.shim.debug_info,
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
