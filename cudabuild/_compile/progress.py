"""Watch a running build: show progress, and notice an nvcc that goes round the shim."""

from __future__ import annotations

import logging
import threading
import time

import psutil

from .._core.console import Console
from .._core.versions import format_size
from .._runtime.rewrite.programs import INSIDE_VARIABLE
from .admission import Admission
from .forecast import Forecast
from .tally import Tally

_log = logging.getLogger(__name__)

_LOOK_SECONDS = 0.4
_LONGEST_PAUSE_SECONDS = 5.0
_LOG_LINE_SECONDS = 60
_FORECAST_SECONDS = 3
_MOST_OF_A_CORE = 0.005  # a login node has thousands of processes to look through


def format_duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


class Monitor:
    def __init__(
        self,
        console: Console,
        tally: Tally,
        admission: Admission,
        forecast: Forecast,
        show_progress: bool,
    ) -> None:
        self._console = console
        self._tally = tally
        self._admission = admission
        self._forecast = forecast
        self._foretold_at = 0.0
        self._left: float | None = None
        self._show_progress = show_progress
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._watch, daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stopped.set()
        self._thread.join()
        self._console.status("")

    def _watch(self) -> None:
        pause, last_line = _LOOK_SECONDS, time.monotonic()
        while not self._stopped.wait(pause):
            before = time.thread_time()
            memory = self._scan_processes()
            affordable = (time.thread_time() - before) / _MOST_OF_A_CORE
            pause = min(_LONGEST_PAUSE_SECONDS, max(_LOOK_SECONDS, affordable))
            line = self._progress_line(memory) if self._show_progress else ""
            if self._console.is_terminal:
                self._console.status(line and f"cudabuild: {line}")
            elif line and time.monotonic() - last_line > _LOG_LINE_SECONDS:
                self._console.say(line)
                last_line = time.monotonic()

    def _scan_processes(self) -> int:
        """Note each nvcc that runs without the shim, and return the memory that all use."""
        memory = 0
        for process in psutil.Process().children(recursive=True):
            try:
                memory += process.memory_info().rss
                if process.name() in ("cicc", "nvcc"):
                    self._note_if_bypass(process)
            except psutil.NoSuchProcess:  # it has just ended
                continue
            except (psutil.Error, OSError) as error:
                _log.debug("cannot look at process %d: %s", process.pid, error)
        return memory

    def _note_if_bypass(self, process: psutil.Process) -> None:
        program, variables = process.exe(), process.environ()
        # The shim's launcher is named nvcc too, but is a shell.
        if variables and program.endswith(("/nvcc", "/cicc")) and INSIDE_VARIABLE not in variables:
            self._tally.bypasses.add(program.replace("nvvm/bin/cicc", "bin/nvcc"))

    def _progress_line(self, memory: int) -> str:
        tally, admission = self._tally, self._admission
        running = [ticket for node in admission.nodes for ticket in node.running]
        done = tally.cached + tally.compiled
        if not running:
            return ""
        total = f" of {tally.planned}" if tally.planned >= done + len(running) else ""
        parts = [f"{done}{total} files done", f"{tally.cached} from the cache"]
        parts += [f"{len(running)} compiling", f"{format_size(memory)} in use"]
        if total and (left := self._time_left()) is not None:
            parts.append(f"about {format_duration(max(1, left))} left")
        return ", ".join(parts)

    def _time_left(self) -> float | None:
        now = time.monotonic()
        if self._left is None or now > self._foretold_at + _FORECAST_SECONDS:
            self._left, self._foretold_at = self._forecast.time_left(now), now
        return self._left
