"""Run each task as soon as its inputs and a core are there."""

from __future__ import annotations

from .children import Child, wait_for_any
from .cores import Cores
from .plan import PTXAS
from .tasks import Task

_ASK_SECONDS = 0.25  # while a task lacks a core


class Schedule:
    def __init__(self, tasks: list[Task], cores: Cores, environ: dict[str, str]) -> None:
        self._tasks = tasks
        self._cores = cores
        self._environ = environ
        self._waiting = list(tasks)
        self._ready: list[Task] = []
        self._running: dict[Child, tuple[Task, int]] = {}  # with its threads

    def run(self) -> list[Task]:
        """Return the tasks that nvcc would have run: all, or those up to the first that fails."""
        try:
            self._advance()
            while self._ready or self._running:
                self._start_ready()
                for child in wait_for_any(self._running, _ASK_SECONDS if self._ready else None):
                    if outcome := child.read():
                        self._running.pop(child)[0].outcome = outcome
                self._advance()
        finally:
            for child in self._running:
                child.stop()
        return self._tasks

    def _advance(self) -> None:
        for position, task in enumerate(self._tasks):
            if task in self._waiting and all(needed.is_done for needed in task.needs):
                self._waiting.remove(task)
                task.prepare()
                if not task.outcome:
                    self._ready.append(task)
            if task.outcome and task.outcome.status != 0:
                self._drop_from(position + 1)
                return
            if task.outcome and not task.is_done:
                task.is_done = task.conclude(task.outcome)

    def _drop_from(self, position: int) -> None:
        self._tasks = self._tasks[:position]
        self._ready = [task for task in self._ready if task in self._tasks]
        for child, (task, _) in list(self._running.items()):
            if task not in self._tasks:
                del self._running[child]
                child.stop()

    def _start_ready(self) -> None:
        # The front ends are the long ones, and ptxas can make use of the cores that they leave.
        self._ready.sort(key=lambda task: (task.step.kind == PTXAS, self._tasks.index(task)))
        wanted = sum(task.useful_threads for task in self._ready)
        # First shrink, so that a compile which waits for admission gets a borrowed core.
        self._cores.resize(min(self._cores.held, max(1, self._busy())))
        self._cores.resize(max(1, self._busy() + wanted))
        while self._ready and (free := self._cores.held - self._busy()) > 0:
            # Those of other architectures are likely to follow soon.
            sharing = sum(task.step.kind == PTXAS for task in self._ready + self._waiting)
            task = self._ready.pop(0)
            threads = max(1, min(task.useful_threads, free // max(1, sharing)))
            self._running[Child(task.command(threads), self._environ)] = task, threads
        self._cores.resize(max(1, self._busy()))

    def _busy(self) -> int:
        return sum(threads for _, threads in self._running.values())
