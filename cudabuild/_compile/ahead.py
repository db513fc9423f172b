"""Compile the files that builds have foreseen: all packages' in one queue, the longest first."""

from __future__ import annotations

import logging
import threading
import time
from dataclasses import dataclass, field

from .._runtime.protocol import AheadResult, Call, ClaimObject, Foreseen, ShimSettings
from .._runtime.rewrite.changes import Change
from .._runtime.rewrite.inputs import read_settings, read_view
from .._runtime.rewrite.remembered import VIEW_VARIABLE
from .ahead_process import (
    AheadProcess,
    check_same_surroundings,
    find_changed_input,
    put_in_place,
    remove_outdated,
    remove_waiting,
)
from .compile_lines import real_name
from .forecast import File, Forecast
from .foreseen import Job, Names, find_jobs
from .guess import Guesser
from .tally import Tally

_log = logging.getLogger(__name__)
_SECONDS_BETWEEN_RANKINGS = 2.0


@dataclass(eq=False)
class Build:
    """One build_ext, and what it has foreseen last."""

    names: Names = field(default_factory=Names)
    calls: list[Call] = field(default_factory=list)  # without the links
    turn: int = 0  # the call that is running
    failed_turn: int = -1  # the first with a compile that has failed, until the build gets past it
    width: int = 1  # how many of its compiles may be under way
    files: dict[Job, File] = field(default_factory=dict)  # those that are still to be claimed


class Scheduler:
    def __init__(self, forecast: Forecast, tally: Tally) -> None:
        self._forecast = forecast
        self._tally = tally
        self._builds: list[Build] = []
        self._waiting: dict[Job, Build] = {}
        self._running: dict[Job, AheadProcess] = {}
        self._ranks: dict[File, float] = {}
        self._ranked_at = 0.0
        self._changed = threading.Condition()

    def foresee(self, build: Build, foreseen: Foreseen) -> None:
        self.withdraw(build)
        if not foreseen.calls:
            return
        files = self._plan(build, foreseen)
        with self._changed:
            build.calls = [call for call in foreseen.calls if not call.is_link]
            build.turn, build.failed_turn, build.files = 0, -1, files
            self._builds.append(build)
            self._waiting |= dict.fromkeys(files, build)
            self._ranks = {}
            self._start_more()

    def _plan(self, build: Build, foreseen: Foreseen) -> dict[Job, File]:
        folder, environ = foreseen.calls[0].folder, foreseen.calls[0].environ
        try:
            check_same_surroundings(foreseen.process)
            view = read_view(environ[VIEW_VARIABLE])
        except (KeyError, OSError, ValueError) as error:
            _log.debug("nothing in %s is compiled ahead: %r", folder, error)
            return {}
        settings = ShimSettings.parse(read_settings(environ))
        build.width = settings.ninja_jobs or _stated_jobs(environ) or settings.jobs
        jobs = list(find_jobs(foreseen, view, build.names))
        if len(jobs) < 2 or build.width < 2:
            return {}
        guesser, files = Guesser(), {}
        for job in jobs:
            remove_outdated(job)
            guess = guesser.seconds(job.line.source, job.line.own_header_folders(settings))
            files[job] = self._forecast.plan(job.line.key(settings), guess)
        self._tally.add_planned(len(files))
        self._tally.add_changes([Change(kind="side-by-side", files=len(files))])
        return files

    def reach(self, build: Build, call: Call) -> bool:
        """Return whether this call was foreseen. A build skips some if an optional part fails."""
        with self._changed:
            if call not in build.calls[build.turn + 1 :]:
                return False
            build.turn = build.calls.index(call, build.turn + 1)
            self._discard(build, [job for job in build.files if job.turn < build.turn])
            if build.turn > build.failed_turn:
                build.failed_turn = -1
            self._start_more()
            return True

    def has_planned(self, folder: str) -> bool:
        """Is the ninja that starts in this folder one whose files are being compiled ahead?"""
        with self._changed:
            jobs = (job for b in self._builds for job in b.files if job.turn == b.turn)
            return any(job.call.ninja_file and job.call.folder == folder for job in jobs)

    def claim(self, claim: ClaimObject) -> AheadResult | None:
        """Wait for a compile that was foreseen, and put its files in place."""
        output = real_name(claim.output)
        with self._changed:
            due = ((b, job) for b in self._builds for job in b.files if job.turn == b.turn)
            found = next(((b, job) for b, job in due if job.line.output == output), None)
            if found is None:
                return None
            build, job = found
            self._changed.wait_for(lambda: job.is_done)
            result = job.result if build.files.pop(job, None) else None
        try:
            if result and result.argv != claim.argv:
                _log.debug("%s was compiled ahead with another line", job.line.source)
                return None
            if result and (changed := find_changed_input(result)):
                _log.debug("%s has changed since %s was compiled ahead", changed, job.line.source)
                return None
            if result and result.status == 0:
                put_in_place(job, result)
            return result and result.replace(inputs=[], absent=[])  # of no use to the shim
        except OSError as error:
            _log.debug("cannot put %s in place: %s", output, error)
            return None
        finally:
            remove_waiting(job)

    def withdraw(self, build: Build) -> None:
        """Once this returns, nothing that the build has foreseen writes a file."""
        with self._changed:
            self._discard(build, list(build.files))
            build.calls = []
            self._builds = [other for other in self._builds if other is not build]

    def close(self) -> None:
        for build in self._builds:
            self.withdraw(build)

    def _discard(self, build: Build, jobs: list[Job]) -> None:
        for job in jobs:
            self._forecast.drop(build.files.pop(job))
            if self._waiting.pop(job, None):
                job.is_done = True
                self._tally.add_planned(-1)
            elif job in self._running:
                self._running[job].stop()
        self._changed.notify_all()
        self._changed.wait_for(lambda: all(job.is_done for job in jobs))
        for job in jobs:
            remove_waiting(job)

    def _start_more(self) -> None:
        while True:
            ready = [job for job, build in self._waiting.items() if self._may_start(job, build)]
            if not ready:
                return
            now = time.monotonic()
            if not self._ranks or now > self._ranked_at + _SECONDS_BETWEEN_RANKINGS:
                files = (build.files[job] for job, build in self._waiting.items())
                self._ranks, self._ranked_at = self._forecast.rank(files, now), now
            job = max(ready, key=self._urgency)
            self._running[job] = AheadProcess(job)
            arguments = (job, self._waiting.pop(job), self._running[job])
            threading.Thread(target=self._compile, args=arguments, daemon=True).start()

    def _may_start(self, job: Job, build: Build) -> bool:
        """After a failure, only what the build needs on its way to report it."""
        is_needed = build.failed_turn < 0 or job.turn <= build.failed_turn
        return len(self._running) < build.width and is_needed

    def _urgency(self, job: Job) -> float:
        """After a failure all are alike, and so start in the build's own order."""
        build = self._waiting[job]
        return self._ranks[build.files[job]] if build.failed_turn < 0 else float("inf")

    def _compile(self, job: Job, build: Build, process: AheadProcess) -> None:
        result = None
        try:
            result = process.run()
        finally:
            with self._changed:
                job.result, job.is_done = result, True
                del self._running[job]
                if result and job in build.files:
                    self._forecast.drop(build.files[job])
                    if result.status != 0 and not 0 <= build.failed_turn < job.turn:
                        build.failed_turn = job.turn
                self._changed.notify_all()
                self._start_more()


def _stated_jobs(environ: dict[str, str]) -> int:
    value = environ.get("MAX_JOBS", "")
    return int(value) if value.isdecimal() else 0
