"""One compile by nvcc's steps."""

from __future__ import annotations

import os

from ..execute.cache_key import identify_compilers
from ..execute.client import Parent
from ..execute.compiler_facts import identify_program, variables_in_key
from ..execute.line import NotRepeatable
from ..execute.object_cache import describe_display, is_temporary, shell_folder
from ..execute.process import KILLED, Outcome
from ..execute.repeatable import Repeatable
from ..execute.roots import Roots
from ..execute.store import Store
from ..protocol import Grant, Rewritten, ShimSettings
from ..rewrite.changes import Change
from ..rewrite.inputs import ViewFacts
from .cache import StepCache
from .cores import Cores
from .front_end import STAND_IN
from .plan import CICC, CUDAFE, HOST, PTXAS, read_plan
from .schedule import Schedule, make_tasks
from .task import Module, Task

_BY_SIGNAL = range(129, 193)  # not 255, with which ptxas fails
_NOT_STARTED = (126, 127)
_FAILED_WITH_THREADS = 255
_PROGRAMS = {CUDAFE: "cudafe++", CICC: "cicc", PTXAS: "ptxas"}


class Steps:
    def __init__(
        self, view: ViewFacts, settings: ShimSettings, store: Store | None, parent: Parent
    ) -> None:
        self._view = view
        self._settings = settings
        self._store = store if settings.objects else None
        self._parent = parent

    def run(
        self, job: Repeatable, argv: list[str], environ: dict[str, str], grant: Grant | None
    ) -> Outcome:
        """Leave what nvcc would. If this raises, nothing but its outputs has been written."""
        folder = (
            f"{os.path.abspath(environ.get('TMPDIR') or '/tmp')}/cudabuild-{os.urandom(6).hex()}"
        )
        granted = grant.threads if grant else job.unit.threads
        cores = Cores(self._parent if grant else None, granted, self._settings.jobs)
        os.mkdir(folder, 0o700)
        try:
            module = self._describe(job, argv, environ, folder)
            tasks = Schedule(make_tasks(module), cores).run()
        finally:
            _remove_folder(folder)
            cores.resize(granted)  # which nvcc may yet need
        outcome = _join(module.plan.warnings, [task.outcome for task in tasks if task.outcome])
        _check_failure(outcome, tasks, cores)
        self._report(tasks, cores)
        if module.plan.has_threads and outcome.status not in (0, KILLED):
            outcome.status = _FAILED_WITH_THREADS
        return outcome

    def _describe(
        self, job: Repeatable, argv: list[str], environ: dict[str, str], folder: str
    ) -> Module:
        """All steps get `folder` for their own files too, so that a stopped one leaves none."""
        plan = read_plan(argv, environ, folder)
        roots = Roots.of_this_compile(self._settings.roots, self._view.folder)
        tools = [
            list(map(roots.stable, identify_compilers(self._view))),
            list(map(identify_program, job.compiler.programs)),
            variables_in_key(environ),
        ]
        return Module(
            job=job,
            plan=plan,
            environ={**environ, **plan.variables, "TMPDIR": folder},
            cache=StepCache(self._store, tools, self._parent.report_fault) if self._store else None,
            roots=roots,
            cwd=shell_folder(environ),
            is_temporary=is_temporary(roots, bool(self._settings.wheel_site)),
            display=describe_display(environ, os.isatty(2)),
        )

    def _report(self, tasks: list[Task], cores: Cores) -> None:
        reused = (_PROGRAMS[task.step.kind] for task in tasks if task.was_cached)
        changes = [Change(kind="reused-step", subject=program) for program in reused]
        changes += [Change(kind="parallel-steps")] if cores.has_borrowed else []
        if changes:
            package = self._settings.package
            self._parent.request(Rewritten(changes=changes, uses_nvcc=False, package=package))


def _join(warnings: bytes, outcomes: list[Outcome]) -> Outcome:
    stderr = warnings + b"".join(outcome.stderr for outcome in outcomes)
    stdout = b"".join(outcome.stdout for outcome in outcomes)
    joined = Outcome(outcomes[-1].status, stderr, max(o.peak for o in outcomes), stdout)
    joined.saw_terminal, joined.ended = os.isatty(2), outcomes[-1].ended
    return joined


def _check_failure(outcome: Outcome, tasks: list[Task], cores: Cores) -> None:
    """Leave a failure to nvcc itself if we may be to blame, or it has words of its own for it."""
    status = outcome.status
    if status == KILLED and not cores.has_borrowed:
        return  # for want of memory, which the parent deals with
    if status in _BY_SIGNAL or status in _NOT_STARTED:
        raise NotRepeatable(f"a step ended with status {status}")
    if STAND_IN in outcome.stderr:
        raise NotRepeatable("an error names the stand-in for its module id")
    if status and tasks[-1].step.kind == HOST and any(task.was_cached for task in tasks):
        raise NotRepeatable("the host compiler failed on cached steps")


def _remove_folder(folder: str) -> None:
    for name in os.listdir(folder):
        os.unlink(os.path.join(folder, name))
    os.rmdir(folder)
