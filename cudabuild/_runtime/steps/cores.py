"""The cores that one compile holds."""

from __future__ import annotations

from ..execute.client import Parent
from ..protocol import Grant, Resize


class Cores:
    """`held` comes from the parent's grant. Without a parent, `jobs` bounds all that may run."""

    def __init__(self, parent: Parent | None, held: int, jobs: int) -> None:
        self._parent = parent
        self._granted = held
        self._jobs = jobs
        self.held = held
        self.has_borrowed = False

    def resize(self, wanted: int) -> None:
        """Give cores back, or take those of the wanted ones that are idle."""
        if wanted == self.held:
            return
        if self._parent:
            grant = self._parent.request(Resize(threads=wanted))
            held = grant.threads if isinstance(grant, Grant) else self.held
        else:
            held = max(self.held, self._granted, self.held + self._jobs - _count_running())
        self.held = min(held, wanted)
        self.has_borrowed |= self.held > self._granted


def _count_running() -> int:
    """Count the whole machine's threads that run or wait for a core, this one included."""
    with open("/proc/loadavg", encoding="ascii") as file:
        return int(file.read().split()[3].partition("/")[0])
