"""The same build as a batch job: fetch, write the script, submit it, and perhaps wait."""

from __future__ import annotations

import contextlib
import os
import time
from pathlib import Path

from .._batch import submit as batch
from .._batch.script import BatchJob, Workload, choose_resources, write_script
from .._core import supervise
from .._host.modules import loaded_names
from .plan import Plan
from .prefetch import Fetched, prefetch
from .session import Session


def print_script(plan: Plan) -> None:
    call = plan.survey.call
    call.console.say(
        "nothing is fetched for a script that is only printed: its job needs a network"
    )
    as_typed = Fetched(call.frontend.argv, {})
    print(_script(plan, as_typed, call.cwd / "cudabuild.log", None), end="")


def submit(plan: Plan, waits: bool) -> int:
    call = plan.survey.call
    batch.require_sbatch(call.environ)
    base = Path(call.settings.shared_tmp or call.storage.cache / "jobs")
    folder = base / f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(3).hex()}"
    folder.mkdir(parents=True, mode=0o700)
    log, fetched = folder / "job.log", Fetched(call.frontend.argv, {})
    if call.frontend.can_prefetch:
        call.console.say("fetching what the job needs, since its node may have no network")
        with supervise.stopping_signals(), contextlib.closing(Session(plan)) as session:
            fetched = prefetch(session, folder / "fetched")
    elif call.frontend.needs_network:
        call.console.say(
            "only `pip install` and `uv pip install` are fetched first: this job needs a network"
        )
    text = _script(plan, fetched, log, folder / "fetched")
    (folder / "job.sbatch").write_text(call.console.masker.text(text))  # only to be read
    job = batch.submit_script(text, call.environ)
    call.console.say(f"submitted job {job}; its log is {log}")
    if waits:
        return batch.wait_for_job(job, log, call.environ, call.console)
    print(job)
    return 0


def _script(plan: Plan, fetched: Fetched, log: Path, fetched_folder: Path | None) -> str:
    survey, call = plan.survey, plan.survey.call
    work = Workload(
        cpu_minutes=sum(recipe.cpu_minutes for recipe in survey.subjects.recipes),
        architectures=len(survey.toolchain.architectures.archs),
        memory_each=survey.subjects.compile_memory,
        stated_cores=plan.jobs.slots if plan.jobs.is_stated else 0,
    )
    modules = loaded_names(call.environ)
    job = BatchJob(call.own_options, *fetched, modules, call.cwd, log, fetched_folder)
    return write_script(job, choose_resources(work, survey.cluster, call.settings), call.settings)
