"""A build's last words, and its record."""

from __future__ import annotations

import contextlib

from . import _report
from ._check.all import apply_overrides
from ._compile.progress import show_duration
from ._core.fix import Fix
from ._model import ERROR, WARNING, Finding
from ._run import caches
from ._run.session import Session
from ._storage import try_write_json
from ._survey.command import Kind
from ._versions import parse_size, show_size


def summarise(session: Session, seconds: float) -> list[Finding]:
    """Say what was changed and compiled. Gives the warnings that only a finished build can."""
    tally, situation = session.tally, session.plan.scope.situation
    admission, remote = session.compiles.admission, session.compiles.remote_compiles
    for line in tally.summary_of_changes():
        session.console.say(line)
    if tally.compiled or tally.cached:
        parts = [f"{tally.compiled} compiled", f"{tally.cached} from the cache"]
        parts += [f"{len(files)} on {node}" for node, files in remote.items()]
        parts += [f"{admission.retries} retried"] * bool(admission.retries)
        parts += [f"at most {show_size(admission.peak)} each"] * bool(admission.peak)
        session.console.say(f"{', '.join(parts)}, in {show_duration(seconds)}")
    if tally.compiled:
        _mention_ccache(session)
    if session.packages.met:
        caches.prune_wheels(situation.storage, parse_size(situation.settings.cache_size) // 2)
    findings = []
    for program in sorted(tally.bypasses):
        message = f"compiles went round the shim: {program} was called directly"
        fix = Fix.advice("have the build call $CUDA_HOME/bin/nvcc")
        if "PYTORCH_NVCC" in situation.environ:
            fix = Fix.unset("PYTORCH_NVCC")
        findings.append(Finding("shim-bypassed", WARNING, message, fix))
    partition = situation.settings.partition
    is_built_there = situation.environ.get("SLURM_JOB_PARTITION") == partition
    if tally.native and situation.cluster and not is_built_there:
        message = "-march=native ties this binary to the CPU of the node that built it"
        fix = Fix.advice(
            "build on the kind of node that runs it: cudabuild submit --partition NAME"
        )
        if partition:
            fix = Fix.again(submit=True, settings={"build_partition": partition})
        findings.append(Finding("march-native", WARNING, message, fix))
    return apply_overrides(findings, situation.settings)


def _mention_ccache(session: Session) -> None:
    situation = session.plan.scope.situation
    said = situation.storage.cache / "said-no-ccache.json"
    is_wanted = situation.settings.object_cache and not situation.environ.get("CCACHE_DISABLE")
    if is_wanted and not session.plan.shim.ccache and not said.exists():
        session.console.say("there is no ccache to reuse objects; `cudabuild cache setup` gets one")
        try_write_json(said, {"format": 1})


def explain(session: Session, log_start: int) -> list[Finding]:
    from ._explain.diagnose import diagnose, diagnose_configure

    scope = session.plan.scope
    if scope.situation.command.kind is Kind.CONDA:
        return []  # the cudabuild that ran its pip has spoken
    config_log = scope.situation.cwd / "config.log"
    with contextlib.suppress(OSError), session.record.log.open("rb") as log:
        log.seek(log_start)
        found = diagnose(log, scope)
        if scope.situation.command.verb == "configure" and config_log.exists():
            better = diagnose_configure(config_log, scope)
            found = found if better[0].code == "unknown" else better
        session.console.say(f"the build failed; its log is {session.record.log}", urgent=True)
        return found[:1] if found[0].severity == ERROR else []
    return []


def save_record(
    session: Session, status: int | None, seconds: float, findings: list[Finding]
) -> None:
    tally, situation = session.tally, session.plan.scope.situation
    timings = {
        "total": round(seconds, 2),
        "steps": session.timings,
        "files": session.compiles.admission.seconds,
    }
    session.record.save(
        {
            "command": situation.command.argv,
            "cwd": str(situation.cwd),
            "status": status,
            **_report.as_json(session.plan),
            "levers": _report.levers(session.plan),
            "changes": tally.counts_of_changes(),
            "messages": session.console.said,
            "findings": _report.findings_as_json(findings, session.console.invocation),
            "timings": timings,
            "compiled": tally.compiled,
            "cached": tally.cached,
            "wheels_reused": tally.wheels_reused,
            "remote": session.compiles.remote_compiles,
        }
    )
