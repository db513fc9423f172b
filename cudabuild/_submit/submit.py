"""Fetch, write the script, submit it, and perhaps wait."""

from __future__ import annotations

import contextlib
import os
import re
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path

from .._console import Console
from .._errors import UserError
from .._plan.plan import Plan
from .._run import process
from .._run.session import Session
from .._survey.command import Kind
from .._survey.programs import ask, which
from . import script
from .prefetch import Fetched, Prefetch

_FIRST_POLL_SECONDS, _LAST_POLL_SECONDS = 1.0, 20.0


def submit(
    plan: Plan, console: Console, own_options: Sequence[str], prints: bool, waits: bool
) -> int:
    situation = plan.scope.situation
    if not prints and which("sbatch", situation.environ) is None:
        raise UserError("there is no sbatch here", "submit on a Slurm login node, or use --print")
    base = (
        Path(situation.settings.shared_tmp)
        if situation.settings.shared_tmp
        else situation.storage.cache / "jobs"
    )
    folder = base / f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(3).hex()}"
    log = folder / "job.log"
    fetched = Fetched(list(situation.command.argv), {})
    if prints:
        console.say("nothing is fetched for a script that is only printed: its job needs a network")
        print(
            script.write(plan, own_options, *fetched, situation.cwd / "cudabuild.log", None), end=""
        )
        return 0
    folder.mkdir(parents=True, mode=0o700)
    if situation.command.kind in (Kind.PIP, Kind.UV_PIP) and situation.command.verb != "sync":
        console.say("fetching what the job needs, since its node may have no network")
        with process.stopping_signals(), contextlib.closing(Session(plan, console)) as session:
            fetched = Prefetch(session, folder / "fetched").run()
    elif situation.command.kind in (Kind.UV_PIP, Kind.UV_PROJECT, Kind.CONDA):
        console.say(
            "only `pip install` and `uv pip install` are fetched first: this job needs a network"
        )
    text = script.write(plan, own_options, *fetched, log, folder / "fetched")
    (folder / "job.sbatch").write_text(
        console.masker.text(text)
    )  # to read; sbatch gets the real one
    env = {k: v for k, v in situation.environ.items() if not re.match(r"SLURM_(?!CONF)|SLURMD_", k)}
    answer = subprocess.run(
        ["sbatch", "--parsable"], input=text, env=env, capture_output=True, text=True
    )
    job = answer.stdout.strip().rpartition("\n")[2].partition(";")[0]
    if answer.returncode or not job.isdecimal():
        fix = "give --account, --build-partition, --time or --sbatch-option"
        raise UserError(f"sbatch refused the job: {answer.stderr.strip()}", fix, 1)
    console.say(f"submitted job {job}; its log is {log}")
    if not waits:
        print(job)
        return 0
    try:
        return _wait(job, log, plan, console)
    except KeyboardInterrupt:
        console.say(f"job {job} goes on; `scancel {job}` ends it", urgent=True)
        raise


def _wait(job: str, log: Path, plan: Plan, console: Console) -> int:
    environ, shown, pause = plan.scope.situation.environ, 0, _FIRST_POLL_SECONDS
    next_poll, state, code = 0.0, "", "1:0"
    while True:
        if time.monotonic() > next_poll:  # seldom, to spare the controller
            answer = ask(["scontrol", "show", "job", job], environ, 30)
            facts = dict(re.findall(r"\b(JobState|ExitCode)=(\S+)", answer.out))
            state = facts.get("JobState", "GONE" if "Invalid job id" in answer.err else "PENDING")
            code = facts.get("ExitCode", "1:0")
            next_poll, pause = time.monotonic() + pause, min(pause * 1.1, _LAST_POLL_SECONDS)
        with contextlib.suppress(FileNotFoundError), log.open("rb") as file:
            file.seek(shown)
            while data := file.read(1 << 20):
                shown += len(data)
                console.forward(1, data)
        if not re.fullmatch(
            r"PENDING|RUNNING|CONFIGURING|COMPLETING|SUSPENDED|REQUEUE\w*|RESIZING", state
        ):
            break
        time.sleep(0.5)
    if state == "TIMEOUT":
        console.say("the job ran out of time; the same command goes on from the cache", urgent=True)
    elif state not in ("COMPLETED", "FAILED"):
        console.say(f"the job ended as {state}", urgent=True)
    return 0 if state == "COMPLETED" else int(code.partition(":")[0]) or 1
