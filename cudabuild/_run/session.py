"""One build's shared state: its folder, its socket, its log, and who answers the shims."""

from __future__ import annotations

import contextlib
import os
import shutil
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from .._console import Console
from .._model import Environ
from .._plan import view
from .._plan.plan import Plan
from .._shim.process import process_identity
from .._survey.command import INSTALLERS
from .._survey.machine import is_local_disk, temporary_folder
from .._textfile import Table
from .._versions import GIB
from . import installer_cache, process
from .build_env import hook_variables
from .monitor import Monitor
from .packages import Packages
from .record import Record
from .scheduler import Scheduler, Ticket
from .server import Server
from .tally import Tally

if TYPE_CHECKING:
    from .spread import Worker

_ROOM_FOR_PRECOMPILED_HEADERS = 4 * GIB


class Session:
    def __init__(self, plan: Plan, console: Console) -> None:
        situation, jobs = plan.scope.situation, plan.jobs
        view.make(plan.view, plan.scope.toolchain, situation.environ)  # before there is any litter
        self.plan = plan
        self.console = console
        self.tally = Tally()
        self.timings: list[Table] = []
        self.record = Record(situation.storage, console.masker)
        peaks = situation.storage.cache / "peaks-v1.json"
        self.scheduler = Scheduler(jobs.slots, jobs.memory, peaks, situation.settings.admission)
        self.scheduler.may_use_threads = not situation.on_login_node
        self._cancel = threading.Event()
        self._workers: dict[str, Worker] = {}
        self._cleanup = contextlib.ExitStack()
        self.folder = self._temporary(temporary_folder(situation.environ))
        self.shared: Path | None = None  # where an installer builds, when other nodes must read it
        self.use(plan)
        cache_view = installer_cache.without_builds(situation, self.folder)
        self._cache_view = self._cleanup.enter_context(cache_view)
        self._cleanup.callback(Server(self.folder, self._converse).close)
        monitor = Monitor(console, self.tally, self.scheduler, situation.settings.progress)
        self._cleanup.callback(monitor.stop)
        self._cleanup.callback(self.scheduler.save)

    def close(self) -> None:
        self._cleanup.close()

    def _temporary(self, parent: Path) -> Path:
        parent.mkdir(parents=True, exist_ok=True)
        folder = tempfile.mkdtemp(prefix="cudabuild-", dir=parent)
        self._cleanup.callback(shutil.rmtree, folder, ignore_errors=True)
        return Path(folder).resolve()

    def use(self, plan: Plan, resolving: bool = False, must_compile: Sequence[str] = ()) -> None:
        """Go on with this plan: the toolchain may have changed since the last step."""
        situation = plan.scope.situation
        if plan.view.folder != self.plan.view.folder:
            view.make(plan.view, plan.scope.toolchain, situation.environ)
        self.plan = plan
        if situation.settings.spread and self.shared is None and not resolving:
            self.shared = self._temporary(
                Path(situation.settings.shared_tmp or situation.storage.cache / "tmp")
            )
            from .spread import start_workers  # slow to import, and seldom used

            self._workers = start_workers(plan, self.scheduler, self.console)
            for worker in self._workers.values():
                self._cleanup.callback(worker.close)
        self._cancel.clear()
        self._shim = self._shim_settings()
        folder = Path(tempfile.mkdtemp(dir=self.shared or self.folder))
        self.packages = Packages(
            plan,
            folder,
            self.console,
            self.tally,
            {**plan.shim, **self._shim},
            self._cancel,
            resolving,
            frozenset(must_compile),
        )

    def _shim_settings(self) -> Table:
        settings, jobs = self.plan.scope.situation.settings, self.plan.jobs
        slots = jobs.slots + sum(worker.node.slots for worker in self._workers.values())
        values: Table = {"session": str(self.folder), "owner": process_identity(os.getpid())}
        values["jobs"] = slots
        if self._workers or (settings.admission and not jobs.is_stated):
            values["ninja_jobs"] = slots
        has_room = shutil.disk_usage(self.folder).free > _ROOM_FOR_PRECOMPILED_HEADERS
        if settings.pch and not self._workers and has_room and is_local_disk(self.folder):
            (self.folder / "pch").mkdir(exist_ok=True)
            values["scratch"] = str(self.folder / "pch")
        return values

    def environment(self) -> dict[str, str]:
        situation = self.plan.scope.situation
        env = self.plan.environment(**self._shim)
        if self._workers and "CMAKE_BUILD_PARALLEL_LEVEL" not in situation.environ:
            env["CMAKE_BUILD_PARALLEL_LEVEL"] = str(self._shim["jobs"])
        if self.shared or (self.folder.parent != Path("/tmp") and not env.get("TMPDIR")):
            env["TMPDIR"] = str(self.shared or self.folder.parent)
        if situation.command.kind in INSTALLERS:
            env |= hook_variables(env, session=str(self.folder)) | self._cache_view
        return env

    def run(
        self,
        argv: Sequence[str],
        env: Environ | None = None,
        output: list[bytes] | None = None,
        cwd: Path | None = None,
    ) -> int:
        """Run one command into the log. With `output`, that gets it in place of the user."""

        def sink(stream: int, data: bytes) -> None:
            self.record.write(stream, data)
            if output is not None:
                output.append(data)
            elif data:
                self.console.forward(stream, data)

        env = env or self.environment()
        argv = installer_cache.redirect(argv, self._cache_view)
        # An installer's own spinner would fight with our live line.
        keeps_terminal = self.plan.scope.situation.command.kind not in INSTALLERS
        started = time.monotonic()
        timing: Table = {"command": list(argv), "status": None}
        self.timings.append(timing)
        try:
            status = process.run(
                argv, env, sink, self._cancel, keeps_terminal, self.plan.jobs.niceness, cwd
            )
            timing["status"] = status
            return status
        finally:
            timing["seconds"] = round(time.monotonic() - started, 2)
            for stream in (1, 2):
                self.record.write(stream, b"")

    def _converse(self, messages: Iterator[Table]) -> Iterator[Table]:
        ticket = None
        try:
            for message in messages:
                if message["op"] == "note":
                    self.tally.note(message)
                    yield {}
                elif message["op"] == "admit":
                    ticket = ticket or self._ticket(message["unit"])
                    yield self.scheduler.admit(ticket)
                elif message["op"] == "remote" and ticket and ticket.node:
                    yield self._workers[ticket.node.name].compile(message["job"])
                elif message["op"] == "done" and ticket:
                    yield {"retry": self._finish(ticket, message)}
                else:
                    yield self.packages.handle(message)
        finally:
            if ticket:
                self.scheduler.release(ticket)

    def _ticket(self, unit: Table) -> Ticket:
        recipe = self.plan.scope.situation.recipes.named(unit["package"])
        return Ticket(unit, recipe.compile_memory_gib * GIB if recipe else 0)

    def _finish(self, ticket: Ticket, report: Table) -> bool:
        retry = self.scheduler.finish(ticket, report)
        if report["status"] == 0:
            self.tally.count(ticket.unit, is_cached=False)
        elif retry and report["killed"]:
            self.console.say(
                f"{ticket.unit['file']} was killed, likely for memory; trying with fewer beside it"
            )
        return retry

    @property
    def remote_compiles(self) -> dict[str, list[str]]:
        return {name: worker.node.compiled for name, worker in self._workers.items()}
