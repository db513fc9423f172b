"""Submit a script, and wait for its job."""

from __future__ import annotations

import contextlib
import logging
import re
import subprocess
import time
from pathlib import Path

from .._core.console import Console
from .._core.errors import UserError
from .._core.process import Environ, run_and_capture, which

_log = logging.getLogger(__name__)
_FIRST_POLL_SECONDS, _LAST_POLL_SECONDS = 1.0, 20.0
_UNFINISHED = r"PENDING|RUNNING|CONFIGURING|COMPLETING|SUSPENDED|REQUEUE\w*|RESIZING"


def require_sbatch(environ: Environ) -> None:
    if which("sbatch", environ) is None:
        raise UserError("there is no sbatch here", "submit on a Slurm login node, or use --print")


def submit_script(text: str, environ: Environ) -> str:
    """Give the job's number."""
    env = {k: v for k, v in environ.items() if not re.match(r"SLURM_(?!CONF)|SLURMD_", k)}
    # Not run_and_capture, whose own variables would pass into the job.
    result = subprocess.run(
        ["sbatch", "--parsable"], input=text, env=env, capture_output=True, text=True
    )
    _log.debug("sbatch gave status %d: %s%s", result.returncode, result.stdout, result.stderr)
    job = result.stdout.strip().rpartition("\n")[2].partition(";")[0]
    if result.returncode or not job.isdecimal():
        fix = "give --account, --build-partition, --time or --sbatch-option"
        raise UserError(f"sbatch refused the job: {result.stderr.strip()}", fix, 1)
    return job


def wait_for_job(job: str, log: Path, environ: Environ, console: Console) -> int:
    """Stream the job's log, and give its exit status."""
    try:
        state, status = _follow(job, log, environ, console)
    except KeyboardInterrupt:
        console.say(f"job {job} goes on; `scancel {job}` ends it", urgent=True)
        raise
    if state == "TIMEOUT":
        console.say("the job ran out of time; the same command goes on from the cache", urgent=True)
    elif state not in ("COMPLETED", "FAILED"):
        console.say(f"the job ended as {state}", urgent=True)
    return 0 if state == "COMPLETED" else status or 1


def _follow(job: str, log: Path, environ: Environ, console: Console) -> tuple[str, int]:
    shown, pause, next_poll = 0, _FIRST_POLL_SECONDS, 0.0
    while True:
        if time.monotonic() > next_poll:  # seldom, to spare the controller
            state, status = _job_state(job, environ)
            next_poll, pause = time.monotonic() + pause, min(pause * 1.1, _LAST_POLL_SECONDS)
        with contextlib.suppress(FileNotFoundError), log.open("rb") as file:  # not yet started
            file.seek(shown)
            while data := file.read(1 << 20):
                shown += len(data)
                console.forward(1, data)
        if not re.fullmatch(_UNFINISHED, state):
            return state, status
        time.sleep(0.5)


def _job_state(job: str, environ: Environ) -> tuple[str, int]:
    result = run_and_capture(["scontrol", "show", "job", job], environ, 30)
    facts = dict(re.findall(r"\b(JobState|ExitCode)=(\S+)", result.stdout))
    unknown = "GONE" if "Invalid job id" in result.stderr else "PENDING"
    return facts.get("JobState", unknown), int(facts.get("ExitCode", "1:0").partition(":")[0])
