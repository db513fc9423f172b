"""Run each task as soon as its inputs and a core are there."""

from __future__ import annotations

from .children import Child, wait_for_any
from .cores import Cores
from .dependencies import Depfile
from .front_end import FrontEnd
from .host import Host, HostAhead
from .plan import CICC, CUDAFE, DEPFILE, FATBINARY, HOST, PREPROCESS, PTXAS
from .ptxas import Ptxas
from .task import Module, Task

_ASK_SECONDS = 0.25  # while a task lacks a core


def make_tasks(module: Module) -> list[Task]:
    """Return them in nvcc's order, in which each comes after all that it needs."""
    tasks: list[Task] = []
    for step in module.plan.steps:
        makers = [task for task in tasks if step.source in task.step.outputs]
        if step.kind == PREPROCESS:
            tasks.append(Task(step, module, []))
        elif step.kind == DEPFILE:
            tasks.append(Depfile(step, module, list(tasks)))
        elif step.kind in (CUDAFE, CICC):
            namers = [t for t in tasks if t.step.makes_module_id and module.has_fixed_names]
            tasks.append(FrontEnd(step, module, makers + namers))
        elif step.kind == PTXAS:
            tasks.append(Ptxas(step, module, makers))
        elif step.kind == FATBINARY:
            ahead = HostAhead(module, list(tasks))
            tasks += [ahead, Task(step, module, [*tasks, ahead])]
        elif step.kind == HOST:
            tasks.append(Host(module, list(tasks), ahead))
    return tasks


class Schedule:
    def __init__(self, tasks: list[Task], cores: Cores) -> None:
        self._tasks = tasks
        self._cores = cores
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
        # ptxas comes last, since it can make use of all the cores that the others leave.
        self._ready.sort(key=lambda task: (task.step.kind == PTXAS, self._tasks.index(task)))
        wanted = sum(task.useful_threads for task in self._ready)
        # First shrink, so that a compile which waits for admission gets a borrowed core.
        self._cores.resize(min(self._cores.held, max(1, self._busy())))
        self._cores.resize(max(1, self._busy() + wanted))
        while self._ready and (free := self._cores.held - self._busy()) > 0:
            # Those of other architectures are likely to follow soon.
            sharing = sum(task.step.kind == PTXAS for task in self._ready + self._waiting)
            task = self._ready.pop(0)
            # The host compiler ends long before ptxas, which starts on one thread anyway.
            soon_free = sum(isinstance(running, HostAhead) for running, _ in self._running.values())
            threads = max(1, min(task.useful_threads, (free + soon_free) // max(1, sharing)))
            self._running[Child(task.command(threads), task.environ())] = task, threads
        self._cores.resize(max(1, self._busy()))

    def _busy(self) -> int:
        return sum(threads for _, threads in self._running.values())
