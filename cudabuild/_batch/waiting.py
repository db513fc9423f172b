"""Wait for a job: say why it is pending, stream its log, and give its status."""

from __future__ import annotations

import contextlib
import re
import shlex
import time
from pathlib import Path
from typing import NamedTuple

from .._core.console import Console
from .._core.process import Environ, run_and_capture
from .submit import Submitted

_FIRST_POLL_SECONDS, _LAST_POLL_SECONDS = 1.0, 20.0
_UNFINISHED = r"PENDING|RUNNING|CONFIGURING|COMPLETING|SUSPENDED|STOPPED|REQUEUE\w*|RESIZING"
_NO_ANSWER = "no answer"
# From "Job reason codes" in `man squeue`, and Slurm's page on resource limits.
_REASONS_THAT_PASS = {
    "Priority": "other jobs are ahead of it",
    "Resources": "it is next, once a node has room",
    "BeginTime": "its earliest start has not come",
    "Dependency": "it waits for another job",
    "JobHeld.*": "it is held",
    "Reservation": "its reservation has not begun",
    "ReqNodeNotAvail.*|Nodes_required.*|NodeDown": "its nodes are down, drained or reserved",
    "Partition(Down|Inactive)": "its partition starts no jobs now",
    _NO_ANSWER: "Slurm's controller is silent",
}
_REASONS_THAT_STAY = {
    "PartitionTimeLimit|(QOS|Assoc)MaxWall.*": "ask for less --time",
    "PartitionNodeLimit|(QOS|Assoc)MaxNodePerJob.*": "ask for another number of --nodes",
    "MaxMemPerLimit|(QOS|Assoc)MaxMem(ory)?Per(Job|Node).*": "ask for less --memory",
    "(QOS|Assoc)MaxCpuPer(Job|Node).*": "ask for fewer --jobs",
    "PartitionConfig|BadConstraints": (
        "ask for less --time, --memory, --jobs or --nodes, or for another --build-partition"
    ),
    "InvalidAccount|AccountNotAllowed": "give another --account",
    "InvalidQOS|QOSNotAllowed|QOSMin.*|DependencyNeverSatisfied": "give another --sbatch-option",
}


class _State(NamedTuple):
    name: str
    status: int
    reason: str
    start: str  # as the scheduler expects it; empty if it does not know


def wait_for_job(job: Submitted, log: Path, environ: Environ, console: Console) -> int:
    try:
        state = _follow(job, log, environ, console)
    except KeyboardInterrupt:
        console.say(f"job {job.number} goes on; `{_cancel(job)}` ends it", urgent=True)
        raise
    if state.name == "TIMEOUT":
        console.say("the job ran out of time; the same command goes on from the cache", urgent=True)
    elif state.name not in ("COMPLETED", "FAILED"):
        console.say(f"the job ended as {state.name}", urgent=True)
    return 0 if state.name == "COMPLETED" else state.status or 1


def _cancel(job: Submitted) -> str:
    return shlex.join(job.command("scancel", job.number))


def _follow(job: Submitted, log: Path, environ: Environ, console: Console) -> _State:
    shown, pause, next_poll, last_reason = 0, _FIRST_POLL_SECONDS, 0.0, "None"
    while True:
        if time.monotonic() > next_poll:  # seldom, to spare the controller
            state = _ask(job, environ)
            next_poll, pause = time.monotonic() + pause, min(pause * 1.1, _LAST_POLL_SECONDS)
        if state.name == "PENDING" and state.reason not in (last_reason, "None"):
            last_reason = state.reason
            _say_why(job, state, console)
        with contextlib.suppress(FileNotFoundError), log.open("rb") as file:  # not yet started
            file.seek(shown)
            while data := file.read(1 << 20):
                shown += len(data)
                console.forward(1, data)
        if not re.fullmatch(_UNFINISHED, state.name):
            return state
        time.sleep(0.5)


def _say_why(job: Submitted, state: _State, console: Console) -> None:
    def look_up(table: dict[str, str]) -> str:
        return next((text for key, text in table.items() if re.fullmatch(key, state.reason)), "")

    head = f"job {job.number} is pending ({state.reason})"
    if remedy := look_up(_REASONS_THAT_STAY):
        text = f"{head}, and cannot start as it is\n  fix: {_cancel(job)}  # then {remedy}"
        console.say(text, urgent=True)
        return
    is_limit = re.match("QOS|Assoc", state.reason)
    why = "your other jobs, or your account's, are at a limit" if is_limit else ""
    start = state.start and f"Slurm expects it to start at {state.start}"
    told = "; ".join(filter(None, [look_up(_REASONS_THAT_PASS) or why, start]))
    console.say(f"{head}: {told}" if told else head)


def _ask(job: Submitted, environ: Environ) -> _State:
    question = job.command("scontrol", "show", "job", job.number)
    result = run_and_capture(question, {**environ, "SLURM_TIME_FORMAT": "standard"}, 30)
    # The first of each: a comment or a path further down may look like a field.
    facts = dict(
        reversed(re.findall(r"\b(JobState|ExitCode|Reason|StartTime)=(\S+)", result.stdout))
    )
    unknown = "GONE" if "Invalid job id" in result.stderr else "PENDING"
    start = facts.get("StartTime", "")
    return _State(
        facts.get("JobState", unknown),
        int(facts.get("ExitCode", "1:0").partition(":")[0]),
        facts.get("Reason", _NO_ANSWER),
        start if start[:1].isdigit() else "",
    )
