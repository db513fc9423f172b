"""Compile and look up units of a ninja build from the parent, as that build's shims would."""

from __future__ import annotations

import logging
import os
import subprocess
from collections.abc import Mapping, Sequence

from .._core.own_files import helper_command
from .._runtime import protocol
from .._runtime.execute.process import is_running
from .._runtime.protocol import CompileTask, LookupResult, LookupTask, NinjaBuild, TaskResult
from .._runtime.rewrite.record import Record
from .._runtime.rewrite.unit import Unit

_log = logging.getLogger(__name__)


class TaskRunner:
    """Starts each task as a process, since a cache key depends on the folder and environment."""

    def __init__(self, build: NinjaBuild, environ: dict[str, str]) -> None:
        self.folder = build.folder
        self._build = build
        self._environ = environ

    def path(self, name: str) -> str:
        """Return the absolute path of a name in the build's command lines."""
        return os.path.abspath(os.path.join(self.folder, name))

    def compile(self, unit: Unit, options: Sequence[str]) -> bool:
        """Compile once admitted, and return whether that succeeded."""
        task = CompileTask(
            view=self._build.view,
            unit=unit,
            argv=[unit.tools[0], *options, *unit.flags, "-o", unit.output],
            process=self._build.process,
            niceness=self._build.niceness,
        )
        result = self._run(task)
        if not isinstance(result, TaskResult):
            return False
        if result.status != 0:
            _log.debug("%s failed, status %d: %s", unit.source, result.status, result.diagnostics)
        return result.status == 0

    def find_uncached(self, units: list[Unit], argvs: Mapping[str, list[str]]) -> list[Unit]:
        """`argvs` has each output's whole command."""
        whole = [unit.replace(flags=argvs[unit.output][1:]) for unit in units]
        result = self._run(LookupTask(view=self._build.view, units=whole))
        cached = result.cached if isinstance(result, LookupResult) else ()
        return [unit for unit in units if unit.output not in cached]

    def _run(self, task: Record) -> Record | None:
        if not is_running(self._build.process):
            _log.debug("ninja's shim in %s has ended; its task is dropped", self.folder)
            return None
        done = subprocess.run(
            helper_command("task"),
            cwd=self.folder,
            env=self._environ,
            input=protocol.encode(task),
            capture_output=True,
        )
        try:
            return protocol.decode(done.stdout)
        except protocol.ProtocolError:
            _log.debug("a task ended, status %d: %s", done.returncode, os.fsdecode(done.stderr))
            return None


def group_by_flags(units: list[Unit]) -> list[list[Unit]]:
    """Group the units that are compiled alike, each group in the order of its sources' names."""
    groups: dict[tuple[str, ...], list[Unit]] = {}
    for unit in sorted(units, key=lambda unit: unit.source):
        shared = tuple(flag for flag in unit.flags if flag != unit.source)
        groups.setdefault(shared, []).append(unit)
    return list(groups.values())


def with_source(model: Unit, source: str, output: str) -> Unit:
    """Return a unit with `model`'s flags for another file, and no dependency file."""
    flags = [source if flag == model.source else flag for flag in model.flags]
    return model.replace(source=source, output=output, depfile="", flags=flags)
