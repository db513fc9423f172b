"""Admit compiles by cores and memory, and learn what each file takes."""

from __future__ import annotations

import threading
import time
from dataclasses import dataclass, field
from pathlib import Path

from .._storage import read_json, try_write_json
from .._textfile import Table
from .._versions import GIB

_GUESSES = {  # by (is CUDA, includes torch)
    (True, True): 3 * GIB,
    (False, True): 2 * GIB,
    (True, False): GIB // 2,
    (False, False): GIB // 4,
}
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
    def reserved(self) -> int:
        return sum(ticket.reserved for ticket in self.running)


@dataclass(eq=False)
class Ticket:
    unit: Table
    expected: int = 0  # what the package's recipe says of one CUDA compile
    node: Node | None = None
    reserved: int = 0
    threads: int = 1
    most_beside: int = 0
    kills: int = 0
    stays_local: bool = False
    started: float = 0.0

    @property
    def key(self) -> str:
        return f"{self.unit['package']}:{self.unit['file']}"

    @property
    def kind(self) -> tuple[str, bool, bool]:
        return self.unit["package"], self.unit["cuda"], self.unit["torch"]


class Scheduler:
    def __init__(self, slots: int, memory: int, peaks_file: Path, by_memory: bool) -> None:
        self.local = Node("", slots, memory)
        self.nodes = [self.local]
        self.may_use_threads = True
        self.retries = 0
        self.seconds: dict[str, float] = {}  # of each file compiled in this build
        self.peak = 0
        self._by_memory = by_memory
        self._peaks_file = peaks_file
        known = read_json(peaks_file)
        self._peaks: dict[str, int] = known if isinstance(known, dict) else {}
        self._largest: dict[tuple[str, bool, bool], int] = {}
        self._retrying: set[Ticket] = set()
        self._changed = threading.Condition()

    def estimate(self, ticket: Ticket) -> int:
        """For one nvcc thread: the file's own peak, else its neighbours', else a guess."""
        own, neighbours = self._peaks.get(ticket.key), self._largest.get(ticket.kind)
        stated = ticket.expected if ticket.unit["cuda"] else 0
        guess = stated or _GUESSES[ticket.unit["cuda"], ticket.unit["torch"]]
        if isinstance(own, int):
            return int(own * _MARGIN)
        # The first files to finish are the small ones, so they cannot lower the guess by much.
        return max(int(neighbours * _MARGIN), guess * 2 // 3) if neighbours else guess

    def admit(self, ticket: Ticket) -> Table:
        with self._changed:
            self._changed.wait_for(lambda: self._place(ticket))
            self._retrying.discard(ticket)
            self._changed.notify_all()
        assert ticket.node is not None
        return {"node": ticket.node.name, "threads": ticket.threads}

    def _place(self, ticket: Ticket) -> bool:
        if self._retrying and ticket not in self._retrying:
            return False  # one that was killed goes first, or it might never find the node empty
        need = self.estimate(ticket) << ticket.kills if self._by_memory else 0
        may_travel = ticket.unit["portable"] and not ticket.stays_local
        for node in self.nodes if may_travel else [self.local]:
            free = node.memory - node.reserved
            must_be_alone = ticket.kills == _MOST_KILLS - 1
            is_full = len(node.running) >= node.slots or need > free or must_be_alone
            if node.running and is_full and (self._by_memory or len(self.nodes) > 1):
                continue
            threads = ticket.unit["threads"]
            if need:
                most = node.slots if self.may_use_threads and not ticket.kills else 1
                threads = max(1, min(threads, most, free // need))
            ticket.node, ticket.threads, ticket.started = node, threads, time.monotonic()
            ticket.reserved = node.memory if must_be_alone else need * threads
            ticket.most_beside = 0
            node.running.append(ticket)
            for other in node.running:
                other.most_beside = max(other.most_beside, len(node.running) - 1)
            return True
        return False

    def finish(self, ticket: Ticket, report: Table) -> bool:
        """Gives whether to run the compile again."""
        with self._changed:
            node = ticket.node
            self.release(ticket)
            if node is None:
                return False
            if report["status"] == 0:
                self._learn(ticket, report)
                node.compiled.append(ticket.key)
                return False
            if node is not self.local:  # whatever went wrong there, this node has the last word
                ticket.stays_local = node in self.nodes
                return True
            if not (report["killed"] and self._by_memory):
                return False
            ticket.kills += 1
            if ticket.most_beside:  # the real limit is lower than any that we can see
                node.slots = max(1, min(node.slots, ticket.most_beside))
            if ticket.kills >= _MOST_KILLS:
                return False
            self.retries += 1
            self._retrying.add(ticket)
            return True

    def _learn(self, ticket: Ticket, report: Table) -> None:
        self._peaks.pop(ticket.key, None)
        self._peaks[ticket.key] = report["peak"]
        self._largest[ticket.kind] = max(self._largest.get(ticket.kind, 0), report["peak"])
        self.peak = max(self.peak, report["peak"])
        self.seconds[ticket.key] = round(report["seconds"], 3)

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

    def save(self) -> None:
        if self.seconds:
            try_write_json(self._peaks_file, dict(list(self._peaks.items())[-_MOST_REMEMBERED:]))
