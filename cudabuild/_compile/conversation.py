"""Answer the messages of one connection."""

from __future__ import annotations

import json
import logging
import time
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

from .._core.console import Console
from .._runtime import protocol
from .._runtime.rewrite.record import Record
from . import legacy
from .admission import Admission, Ticket
from .ahead import Build, Scheduler
from .batching import plan_ninja_build
from .forecast import File, Forecast
from .outer_room import OuterRoom
from .tally import Tally

if TYPE_CHECKING:
    from .workers import Worker

_log = logging.getLogger(__name__)


class Conversation:
    """One connection, which holds at most one compile's room."""

    def __init__(
        self,
        admission: Admission,
        tally: Tally,
        workers: Mapping[str, Worker],
        console: Console,
        stated_memory_gib: Callable[[str], int],
        handle_hook: Callable[[protocol.HookMessage], Record],
        outer: OuterRoom,
        forecast: Forecast,
        scheduler: Scheduler,
    ) -> None:
        self._admission = admission
        self._tally = tally
        self._workers = workers
        self._console = console
        self._stated_memory_gib = stated_memory_gib
        self._handle_hook = handle_hook
        self._outer = outer
        self._forecast = forecast
        self._scheduler = scheduler
        self._ticket: Ticket | None = None
        self._file: File | None = None  # the forecast's, while the compile runs
        self._build = Build()  # if it is a build_ext that has called

    def answer(self, line: bytes) -> bytes:
        if protocol.is_versioned(line):
            return protocol.encode(self._handle(protocol.decode(line)))
        message = legacy.translate(json.loads(line))
        return json.dumps(self._handle(message).to_dict() if message else {}).encode() + b"\n"

    def close(self) -> None:
        if self._ticket:
            self._admission.release(self._ticket)
        if self._file:
            self._forecast.drop(self._file)
        self._outer.close()
        self._scheduler.withdraw(self._build)

    def _handle(self, message: Record) -> Record:
        ticket = self._ticket
        if isinstance(message, protocol.Rewritten):
            self._tally.add_changes(message.changes, message.uses_nvcc, message.package)
        elif isinstance(message, protocol.CacheHit):
            self._tally.add_unit(message.unit, is_cached=True)
            self._forecast.note_cached(Ticket(message.unit).key)
        elif isinstance(message, protocol.Fault):
            _log.debug("a shim reports: %s", message.text)
        elif isinstance(message, protocol.Admit):
            unit = message.unit
            self._ticket = ticket or Ticket(unit, self._stated_memory_gib(unit.package))
            grant = self._outer.admit(message, self._admission.admit(self._ticket))
            self._file = self._forecast.start(self._ticket.key, time.monotonic())
            return grant
        elif isinstance(message, protocol.Resize) and ticket and ticket.node:
            allowed = self._outer.resize(self._admission.resize(ticket, message.threads))
            return protocol.Grant(node="", threads=self._admission.resize(ticket, allowed))
        elif isinstance(message, protocol.RemoteCompile) and ticket and ticket.node:
            return self._workers[ticket.node.name].compile(message)
        elif isinstance(message, protocol.Finished) and ticket:
            return self._finish(ticket, message)
        elif isinstance(message, protocol.NinjaBuild):
            is_ahead = self._scheduler.has_planned(message.folder)
            return plan_ninja_build(message, is_ahead, self._forecast, self._tally)
        elif isinstance(message, protocol.Foreseen):
            self._scheduler.foresee(self._build, message)
        elif isinstance(message, protocol.CallStarts):
            return protocol.CallKnown(was_foreseen=self._scheduler.reach(self._build, message.call))
        elif isinstance(message, protocol.ClaimObject):
            return self._scheduler.claim(message) or protocol.Acknowledged()
        elif isinstance(message, protocol.HookMessage):
            return self._handle_hook(message)
        else:
            _log.debug("a %s was not expected here", type(message).__name__)
        return protocol.Acknowledged()

    def _finish(self, ticket: Ticket, report: protocol.Finished) -> protocol.Verdict:
        self._outer.finish(report)
        retry = self._admission.finish(ticket, report)
        if report.status == 0:
            self._forecast.finish(ticket.key, self._file, report.seconds)
        elif self._file:
            self._forecast.interrupt(self._file)
        if report.status == 0:
            self._tally.add_unit(ticket.unit, is_cached=False)
        elif retry and report.killed:
            self._console.say(
                f"{ticket.unit.file} was killed, likely for memory; trying with fewer beside it"
            )
        return protocol.Verdict(retry=retry)
