"""The one object through which the rest of cudabuild looks after a build's compiles."""

from __future__ import annotations

import contextlib
import logging
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from .._core.console import Console
from .._core.storage import read_json, try_write_json
from .._core.versions import GIB
from .._runtime.execute.process import process_identity
from .._runtime.protocol import HookMessage, ShimSettings
from .._runtime.rewrite.record import Record
from .admission import Admission
from .ahead import Scheduler
from .conversation import Conversation
from .forecast import Forecast
from .outer_room import OuterRoom
from .progress import Monitor
from .server import Server
from .tally import Tally

if TYPE_CHECKING:
    from .workers import Worker

_log = logging.getLogger(__name__)

_ROOM_FOR_A_PACKAGE = 4 * GIB  # its setup.py holds torch while its files compile
_MOST_PACKAGES_AT_ONCE = 8
_TIMES_FILE = "times-v1.json"
_MOST_REMEMBERED = 20_000
_LONGEST_SECONDS = 1e6


class CompileOptions(NamedTuple):
    slots: int  # compiles at once on this node
    memory: int
    slots_are_stated: bool  # by the user, whose number then stands
    admit_by_memory: bool
    may_use_threads: bool  # nvcc's --threads
    show_progress: bool
    peaks_file: Path


class CompileService:
    """Answers the shims on a socket in `folder`, until it is closed.

    `stated_memory_gib` gives a package's own figure for one compile, or 0.
    """

    def __init__(
        self,
        folder: Path,
        options: CompileOptions,
        console: Console,
        stated_memory_gib: Callable[[str], int],
        handle_hook: Callable[[HookMessage], Record],
    ) -> None:
        self.tally = Tally()
        self.admission = Admission(
            options.slots,
            options.memory,
            options.peaks_file,
            options.admit_by_memory,
            options.may_use_threads,
        )
        self.outer_session = ""  # of the cudabuild above this one, which admits our compiles too
        self._folder = folder
        self._options = options
        self._console = console
        self._workers: dict[str, Worker] = {}
        self._cleanup = contextlib.ExitStack()
        self._times_file = options.peaks_file.with_name(_TIMES_FILE)
        self._forecast = Forecast(_read_times(self._times_file))
        scheduler = Scheduler(self._forecast, self.tally)

        def start_conversation() -> Conversation:
            return Conversation(
                self.admission,
                self.tally,
                self._workers,
                console,
                stated_memory_gib,
                handle_hook,
                OuterRoom(self.outer_session),
                self._forecast,
                scheduler,
            )

        self._cleanup.callback(Server(folder, start_conversation).close)
        monitor = Monitor(
            console, self.tally, self.admission, self._forecast, options.show_progress
        )
        self._cleanup.callback(monitor.stop)
        self._cleanup.callback(self.admission.save_peaks)
        self._cleanup.callback(self._save_times)
        self._cleanup.callback(scheduler.close)

    def close(self) -> None:
        self._cleanup.close()

    def _save_times(self) -> None:
        newest = dict(list(self._forecast.learned.items())[-_MOST_REMEMBERED:])
        if self.admission.seconds and not try_write_json(self._times_file, newest):
            _log.debug("cannot write %s", self._times_file)

    def start_worker(
        self, node: str, argv: Sequence[str], environ: Mapping[str, str], cores: int, memory: int
    ) -> None:
        """Compile on another node too. `argv` runs `helper_command("worker")` there."""
        from .workers import Worker

        worker = Worker(node, argv, environ, cores, memory, self.admission, self._console)
        self._workers[node] = worker
        self._cleanup.callback(worker.close)

    @property
    def has_workers(self) -> bool:
        return bool(self._workers)

    @property
    def remote_compiles(self) -> dict[str, list[str]]:
        """For each other node, the files that it compiled."""
        return {name: worker.node.compiled for name, worker in self._workers.items()}

    def connect(self, settings: ShimSettings) -> ShimSettings:
        """Return the settings with which shims use this service."""
        options = self._options
        jobs = options.slots + sum(worker.node.slots for worker in self._workers.values())
        # Admission by memory makes a cautious MAX_JOBS needless.
        may_raise_jobs = self._workers or (options.admit_by_memory and not options.slots_are_stated)
        return settings.replace(
            session=str(self._folder),
            owner=process_identity(os.getpid()),
            jobs=jobs,
            ninja_jobs=jobs if may_raise_jobs else 0,
            packages_at_once=self._packages_at_once(jobs) if settings.side_by_side else 1,
        )

    def _packages_at_once(self, jobs: int) -> int:
        """Only admission keeps several packages' compiles within the cores and the memory."""
        options = self._options
        most = min(jobs, options.memory // _ROOM_FOR_A_PACKAGE, _MOST_PACKAGES_AT_ONCE)
        return max(1, most) if options.admit_by_memory else 1


def _read_times(file: Path) -> dict[str, float]:
    known = read_json(file)
    pairs = known.items() if isinstance(known, dict) else ()
    return {key: s for key, s in pairs if isinstance(s, (int, float)) and 0 < s < _LONGEST_SECONDS}
