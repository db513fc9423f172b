"""What is done for a step, before its command and after it."""

from __future__ import annotations

import os

from ..execute.digests import read_regular_file
from ..execute.process import Outcome
from ..execute.repeatable import Repeatable
from ..execute.roots import Roots
from ..rewrite.record import Record
from .cache import Result, StepCache
from .plan import CUDAFE, PTXAS, Plan, Step

_LONG_TEXT = 2 << 20  # bytes
# From glibc 2.35 on, this spares a program most of its page faults. cicc has a malloc of its own.
_HUGE_PAGES = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1:glibc.malloc.top_pad=67108864"}


class Module(Record):
    """What the steps of one compile share."""

    job: Repeatable
    plan: Plan
    environ: dict[str, str]
    cache: StepCache | None
    roots: Roots
    cwd: str  # as line tables spell it
    is_temporary: bool
    display: str  # the language and the terminal for diagnostics
    id: bytes = b""  # once the first front end has made it

    @property
    def has_fixed_names(self) -> bool:
        """Debug information counts the bytes of names, and a device link has tables of them."""
        options = dict(self.job.line.options)
        is_linked_later = self.job.line.is_relocatable or "extensible-whole-program" in options
        return is_linked_later or "device-debug" in options


class Task:
    """A step whose command is only run."""

    def __init__(self, step: Step, module: Module, needs: list[Task]) -> None:
        self.step = step
        self.module = module
        self.needs = needs
        self.outcome: Outcome | None = None
        self.useful_threads = 1
        self.was_cached = False
        self.is_done = False  # it went well, and its outputs are in place

    def prepare(self) -> None:
        """Is called once all that it needs is done. Sets the outcome if no command has to run."""

    def command(self, threads: int) -> str:
        return self.step.command

    def environ(self) -> dict[str, str]:
        gains = self.step.kind in (CUDAFE, PTXAS) and self.has_long_source()
        return {**_HUGE_PAGES, **self.module.environ} if gains else self.module.environ

    def has_long_source(self) -> bool:
        return os.path.getsize(self.step.source) > _LONG_TEXT

    def conclude(self, outcome: Outcome) -> bool:
        """Put the outputs in place after a success, or return False to be asked again."""
        return True


class CachedTask(Task):
    _key = ""
    _result: Result | None = None

    def _look_up(self, texts: list[bytes], facts: dict[str, str]) -> None:
        if cache := self.module.cache:
            self._key = cache.key(*texts)
            self._result = cache.find(self._key, {**facts, "display": self.module.display})
        if self._result:
            self.was_cached, self.outcome = True, Outcome(0, b"")

    def _keep(self, result: Result, ties: dict[str, str]) -> None:
        if self.module.cache and self._key:
            shown = {"display": self.module.display} if any(result.parts[:2]) else {}
            self.module.cache.add(self._key, result, {**ties, **shown})

    def _read_parts(self, outcome: Outcome) -> list[bytes]:
        return [outcome.stdout, outcome.stderr, *map(read_regular_file, self.step.outputs)]


def write_file(path: str, content: bytes) -> None:
    with open(path, "wb") as file:
        file.write(content)
