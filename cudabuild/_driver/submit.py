"""The same build as a batch job: fetch, write the script, submit it, and perhaps wait."""

from __future__ import annotations

import contextlib
import os
import shutil
import time
from pathlib import Path

from .._batch import submit as batch
from .._batch.options import clashing_variables, refuse_options_against_locks
from .._batch.script import BatchJob, Workload, choose_resources, job_options, write_script
from .._batch.waiting import wait_for_job
from .._core.errors import UserError
from .._core.origin import DEFAULT
from .._host.modules import loaded_names
from .plan import Plan
from .prefetch import Fetched, prefetch
from .survey import Call

_LOG = "job.log"


def print_script(plan: Plan) -> None:
    call = plan.survey.call
    call.console.say(
        "nothing is fetched for a script that is only printed: its job needs a network"
    )
    as_typed = Fetched(call.frontend.argv, {})
    text, options = _script(plan, _resources(plan), as_typed, call.cwd / "cudabuild.log", None)
    if names := " ".join(clashing_variables(options, call.environ)):
        call.console.say(f"unset {names} before you submit it: variables override a script's lines")
    print(text, end="")


def submit(plan: Plan, waits: bool) -> int:
    call = plan.survey.call
    batch.require_sbatch(call.environ)
    resources = _resources(plan)  # first: it may be refused
    folder = _make_job_folder(call)
    try:
        job = _fetch_and_submit(plan, resources, folder)
    except BaseException:
        shutil.rmtree(folder / "fetched", ignore_errors=True)  # no job will
        with contextlib.suppress(OSError):  # a script that sbatch has refused stays, to be read
            folder.rmdir()
        raise
    call.console.say(f"submitted job {job.number}; its log is {folder / _LOG}")
    if waits:
        status = wait_for_job(job, folder / _LOG, call.environ, call.console)
        shutil.rmtree(folder / "fetched", ignore_errors=True)  # if it was cancelled while pending
        return status
    print(job.number)
    return 0


def _make_job_folder(call: Call) -> Path:
    base = Path(call.settings.shared_tmp or call.storage.cache / "jobs")
    folder = base / f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(3).hex()}"
    try:
        folder.mkdir(parents=True, mode=0o700)
    except OSError as error:
        origin = call.config.origins.get("shared_tmp", DEFAULT)
        cause = f"cannot make the job's folder in {base} (shared_tmp, {origin}): {error.strerror}"
        fix = "name a folder that you can write and all nodes see, with --shared-tmp"
        raise UserError(cause, fix, 1) from None
    return folder


def _fetch_and_submit(plan: Plan, resources: dict[str, str], folder: Path) -> batch.Submitted:
    call = plan.survey.call
    log, fetched = folder / _LOG, Fetched(call.frontend.argv, {})
    if call.frontend.can_prefetch:
        call.console.say("fetching what the job needs, since its node may have no network")
        fetched = prefetch(plan, folder / "fetched")
    elif call.frontend.needs_network and not call.request.is_offline:
        call.console.say("nothing can be fetched ahead for this command: its job needs a network")
    text, options = _script(plan, resources, fetched, log, folder / "fetched")
    if names := ", ".join(clashing_variables(options, call.environ)):
        call.console.say(f"this job has options of its own, and does not follow {names}")
    (folder / "job.sbatch").write_text(call.console.masker.text(text))  # only to be read
    return batch.submit_script(text, options, call.environ)


def _resources(plan: Plan) -> dict[str, str]:
    survey, call = plan.survey, plan.survey.call
    refuse_options_against_locks(call.config)
    work = Workload(
        cpu_minutes=sum(recipe.cpu_minutes for recipe in survey.subjects.recipes),
        architectures=len(survey.toolchain.architectures.archs),
        memory_each=survey.subjects.compile_memory,
        stated_cores=plan.jobs.slots if plan.jobs.is_stated else 0,
    )
    return choose_resources(work, survey.cluster, call.settings, call.environ)


def _script(
    plan: Plan, resources: dict[str, str], fetched: Fetched, log: Path, fetched_folder: Path | None
) -> tuple[str, list[str]]:
    """Give the script, and the options in it."""
    call = plan.survey.call
    modules = loaded_names(call.environ)
    job = BatchJob(call.own_options, *fetched, modules, call.cwd, log, fetched_folder)
    options = job_options(job, resources, call.settings)
    return write_script(job, options, call.settings), options
