"""What happened in a build, as the shims report it."""

from __future__ import annotations

import threading
from collections import Counter
from dataclasses import dataclass, field

from .._textfile import Table


@dataclass
class Tally:
    planned: int = 0
    cached: int = 0
    compiled: int = 0
    wheels_reused: list[str] = field(default_factory=list)
    nvcc_calls: int = 0
    changes: Counter[str] = field(default_factory=Counter)
    units: Counter[str] = field(default_factory=Counter)  # by package
    native: set[str] = field(default_factory=set)  # packages with -march=native
    bypasses: set[str] = field(default_factory=set)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def note(self, message: Table) -> None:
        with self._lock:
            self.planned += message.get("planned", 0)
            self.nvcc_calls += bool(message.get("nvcc"))
            self.changes.update(message.get("changes", []))
        if "cached" in message:
            self.count(message["cached"], is_cached=True)

    def count(self, unit: Table, is_cached: bool) -> None:
        with self._lock:
            self.cached += is_cached
            self.compiled += not is_cached
            self.units[unit["package"]] += 1
            if unit["native"]:
                self.native.add(unit["package"])

    def summary_of_changes(self) -> list[str]:
        """One line for each kind of change, however many flags it met."""
        groups: dict[tuple[str, str], list[str]] = {}
        for change in self.changes:
            for start, end in _GROUPS:
                if change.startswith(start) and change.endswith(end):
                    middle = change[len(start) : len(change) - len(end)]
                    groups.setdefault((start, end), []).append(middle)
                    break
            else:
                groups[change, ""] = []
        return [start + ", ".join(middles) + end for (start, end), middles in groups.items()]


_GROUPS = (
    ("forwarded ", " to the host compiler"),
    ("forwarded ", " to the linker"),
    ("stripped ", ""),
    ("added the run path ", ""),
)
