"""What happened in a build, as the shims report it."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from .._runtime.protocol import UnitSummary
from .._runtime.rewrite.changes import REPAIRS, Change, summarise


@dataclass
class Tally:
    planned: int = 0
    cached: int = 0
    compiled: int = 0
    wheels_reused: list[str] = field(default_factory=list)
    nvcc_calls: int = 0
    torch_units: int = 0
    changes: Counter[Change] = field(default_factory=Counter)
    units: Counter[str] = field(default_factory=Counter)  # by package
    native: set[str] = field(default_factory=set)  # packages with -march=native
    bypasses: set[str] = field(default_factory=set)  # each nvcc that was called directly
    _repairs: dict[str, list[Change]] = field(default_factory=dict)  # by package
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def add_planned(self, count: int) -> None:
        with self._lock:
            self.planned += count

    def add_changes(
        self, changes: Sequence[Change], uses_nvcc: bool = False, package: str = ""
    ) -> None:
        with self._lock:
            self._repairs.setdefault(package, []).extend(c for c in changes if c.kind in REPAIRS)
            self.changes.update(changes)
            if uses_nvcc:
                self.nvcc_calls += 1

    def add_unit(self, unit: UnitSummary, is_cached: bool) -> None:
        with self._lock:
            if is_cached:
                self.cached += 1
            else:
                self.compiled += 1
            self.units[unit.package] += 1
            if unit.torch:
                self.torch_units += 1
            if unit.native:
                self.native.add(unit.package)

    def repairs_of(self, package: str) -> list[str]:
        return summarise(self._repairs.get(package, ()))

    def counts_of_changes(self) -> dict[str, int]:
        """Return how often each change was made, by its words."""
        counts: Counter[str] = Counter()
        for change, count in self.changes.items():
            counts[str(change)] += count
        return dict(counts)
