"""Admit compiles by cores and memory, and learn what each file takes."""

from __future__ import annotations

import logging
import threading
import time
from dataclasses import dataclass, field
from pathlib import Path

from .._core.storage import read_json, try_write_json
from .._runtime.protocol import Finished, Grant, UnitSummary
from .memory import compile_memory

_log = logging.getLogger(__name__)

_MARGIN = 1.05
_MOST_KILLS = 3
_MOST_REMEMBERED = 20_000


@dataclass
class Node:
    name: str  # empty for this one
    slots: int
    memory: int
    running: list[Ticket] = field(default_factory=list)
    compiled: list[str] = field(default_factory=list)

    @property
    def free_memory(self) -> int:
        return self.memory - sum(ticket.reserved for ticket in self.running)


@dataclass(eq=False)
class Ticket:
    """One compile, from its first request until its last attempt."""

    unit: UnitSummary
    stated_gib: int = 0  # what the package's recipe says of one CUDA compile
    node: Node | None = None
    reserved: int = 0
    threads: int = 1
    borrowed: int = 0  # those of its threads that keep other compiles from starting
    most_beside: int = 0  # the most other compiles that shared its node
    kills: int = 0
    stays_local: bool = False
    started: float = 0.0

    @property
    def key(self) -> str:
        return f"{self.unit.package}:{self.unit.file}"

    @property
    def kind(self) -> tuple[str, bool, bool]:
        return self.unit.package, self.unit.cuda, self.unit.torch

    @property
    def must_be_alone(self) -> bool:
        return self.kills == _MOST_KILLS - 1


class Admission:
    def __init__(
        self,
        slots: int,
        memory: int,
        peaks_file: Path,
        by_memory: bool,
        may_use_threads: bool = True,
    ) -> None:
        self.local = Node("", slots, memory)
        self.nodes = [self.local]
        self.retries = 0
        self.seconds: dict[str, float] = {}  # of each file compiled in this build
        self.peak = 0
        self._by_memory = by_memory
        self._may_use_threads = may_use_threads
        self._peaks_file = peaks_file
        known = read_json(peaks_file)
        self._peaks: dict[str, int] = known if isinstance(known, dict) else {}
        self._largest: dict[tuple[str, bool, bool], int] = {}
        self._retrying: set[Ticket] = set()
        self._waiting = 0
        self._changed = threading.Condition()

    def estimate(self, ticket: Ticket) -> int:
        """Return the bytes for one nvcc thread: by the file's own peak, or by its neighbours'."""
        own = self._peaks.get(ticket.key)
        if isinstance(own, int):
            return int(own * _MARGIN)
        guess = compile_memory(ticket.stated_gib, ticket.unit.cuda, ticket.unit.torch)
        neighbours = self._largest.get(ticket.kind)
        if not neighbours:
            return guess
        # The first files to finish are the small ones, so they cannot lower the guess by much.
        return max(int(neighbours * _MARGIN), guess * 2 // 3)

    def admit(self, ticket: Ticket) -> Grant:
        """Wait until a node has room for the compile, and reserve that room."""
        with self._changed:
            self._waiting += 1
            self._changed.wait_for(lambda: self._try_to_place(ticket))
            self._waiting -= 1
            self._retrying.discard(ticket)
            self._changed.notify_all()
        assert ticket.node is not None
        return Grant(node=ticket.node.name, threads=ticket.threads)

    def _try_to_place(self, ticket: Ticket) -> bool:
        if self._retrying and ticket not in self._retrying:
            return False  # one that was killed goes first, or it might never find the node empty
        needed = self.estimate(ticket) * 2**ticket.kills if self._by_memory else 0
        may_travel = ticket.unit.portable and not ticket.stays_local
        for node in self.nodes if may_travel else [self.local]:
            if self._has_room(node, ticket, needed):
                self._place(ticket, node, needed)
                return True
        return False

    def _has_room(self, node: Node, ticket: Ticket, needed: int) -> bool:
        is_limited = self._by_memory or len(self.nodes) > 1
        if not node.running or not is_limited:
            return True
        has_slot = sum(1 + other.borrowed for other in node.running) < node.slots
        return has_slot and needed <= node.free_memory and not ticket.must_be_alone

    def _place(self, ticket: Ticket, node: Node, needed: int) -> None:
        threads = ticket.unit.threads
        if needed:
            most = node.slots if self._may_use_threads and not ticket.kills else 1
            threads = max(1, min(threads, most, node.free_memory // needed))
        ticket.node, ticket.threads, ticket.started = node, threads, time.monotonic()
        ticket.reserved = node.memory if ticket.must_be_alone else needed * threads
        ticket.most_beside = ticket.borrowed = 0
        node.running.append(ticket)
        for other in node.running:
            other.most_beside = max(other.most_beside, len(node.running) - 1)

    def resize(self, ticket: Ticket, wanted: int) -> int:
        """Take cores back from a running compile, or lend it idle ones. Give how many it holds."""
        with self._changed:
            node, each = ticket.node, ticket.reserved // ticket.threads
            if node is not self.local or ticket.kills:
                return ticket.threads
            spare = node.slots - sum(other.threads for other in node.running)
            if each:
                spare = min(spare, node.free_memory // each)
            if self._waiting or not self._may_use_threads:
                spare = 0
            threads = max(1, min(wanted, ticket.threads + max(0, spare)))
            if threads < ticket.threads:
                self._changed.notify_all()
            ticket.borrowed = max(0, ticket.borrowed + threads - ticket.threads)
            ticket.threads, ticket.reserved = threads, each * threads
            return threads

    def finish(self, ticket: Ticket, report: Finished) -> bool:
        """Give the compile's room back, and return whether to run it again."""
        with self._changed:
            node = ticket.node
            self.release(ticket)
            if node is None:
                return False
            if report.status == 0:
                self._learn(ticket, report)
                node.compiled.append(ticket.key)
                return False
            if node is not self.local:  # whatever went wrong there, this node has the last word
                _log.debug("%s failed on %s: status %d", ticket.key, node.name, report.status)
                ticket.stays_local = node in self.nodes
                return True
            if not (report.killed and self._by_memory):
                return False
            ticket.kills += 1
            if ticket.most_beside:  # the real limit is lower than any that we can see
                node.slots = max(1, min(node.slots, ticket.most_beside))
            if ticket.kills >= _MOST_KILLS:
                return False
            self.retries += 1
            self._retrying.add(ticket)
            return True

    def _learn(self, ticket: Ticket, report: Finished) -> None:
        self._peaks.pop(ticket.key, None)  # the newest come last, and are kept longest
        self._peaks[ticket.key] = report.peak
        self._largest[ticket.kind] = max(self._largest.get(ticket.kind, 0), report.peak)
        self.peak = max(self.peak, report.peak)
        self.seconds[ticket.key] = round(report.seconds, 3)

    def release(self, ticket: Ticket) -> None:
        with self._changed:
            if ticket.node:
                ticket.node.running.remove(ticket)
            ticket.node = None
            self._retrying.discard(ticket)
            self._changed.notify_all()

    def add_node(self, node: Node) -> None:
        with self._changed:
            self.nodes.append(node)
            self._changed.notify_all()

    def remove_node(self, node: Node) -> None:
        with self._changed:
            self.nodes = [other for other in self.nodes if other is not node]

    def save_peaks(self) -> None:
        newest = dict(list(self._peaks.items())[-_MOST_REMEMBERED:])
        if self.seconds and not try_write_json(self._peaks_file, newest):
            _log.debug("cannot write %s", self._peaks_file)
