"""One call of a PEP 517 hook by a uv that cudabuild did not start.

uv is a binary, so one that a script names by its path is first seen here. The call is moved from
uv's temporary environment into the Python that uv installs into.
"""

from __future__ import annotations

import contextlib
import logging
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import psutil

from .._core import undo
from .._core.process import Environ
from .._host.torch import Torch
from . import uv_lock
from .dispatch import builds_packages, parse_command
from .installer import Installer
from .protocol import Action, CommandFacts, Frontend, Step
from .uv_settings import find_workspace

_log = logging.getLogger(__name__)


@contextlib.contextmanager
def _working_in(folder: Path) -> Iterator[None]:
    before = os.getcwd()
    os.chdir(folder)
    try:
        yield
    finally:
        os.chdir(before)


class CallingUv(NamedTuple):
    frontend: Frontend
    environ: Environ
    cwd: Path

    def find_python(self) -> Path | None:
        with _working_in(self.cwd):
            return self.frontend.find_python(self.environ)

    def may_replace(self, torch: Torch) -> bool:
        project = self.frontend.request.project_folder
        if project is None:
            return self.frontend.may_change_torch(torch)
        locked = uv_lock.read_packages(find_workspace(project) / "uv.lock")
        versions = [package.version for package in locked if package.name == "torch"]
        return bool(versions) and torch.pin not in versions


def find_calling_uv(pid: int, environ: Environ) -> CallingUv | None:
    """Give the command of this process, if it is a uv that installs or builds packages."""
    try:
        process = psutil.Process(pid)
        argv, cwd = [process.exe(), *process.cmdline()[1:]], Path(process.cwd())
        environ = undo.restore(process.environ())
    except psutil.Error as error:
        _log.debug("cannot look at the process that calls the back end: %s", error)
        return None
    with _working_in(cwd):
        if os.path.basename(argv[0]) != "uv" or not builds_packages(argv, environ, cwd):
            return None
        return CallingUv(parse_command(argv, environ, cwd), environ, cwd)


def parse(
    program: tuple[str, ...], words: Sequence[str], environ: Environ, cwd: Path
) -> UvBackendCall | None:
    uv = find_calling_uv(os.getppid(), environ)
    return UvBackendCall((*program, *words), uv, cwd) if uv else None


class UvBackendCall(Frontend):
    def __init__(self, argv: tuple[str, ...], uv: CallingUv, source: Path) -> None:
        self.argv, self._uv = argv, uv
        into = re.findall(r'backend\.build_wheel\("([^"]+)"', argv[-1])
        self.request = uv.frontend.request._replace(
            source_folder=source,
            wanted=(),
            project_folder=None,
            installs=False,  # uv does, and holds its own lock on the environment
            makes_wheels=True,
            wheel_folders=tuple(map(Path, into)),
        )

    def find_python(self, environ: Environ) -> Path | None:
        return self._uv.find_python()

    def installer(self, facts: CommandFacts) -> Installer:
        return self._uv.frontend.installer(facts)

    def steps(self, facts: CommandFacts, notes: list[str]) -> list[Step]:
        python = str(facts.python.executable) if facts.python else self.argv[0]
        return [Step(Action.BUILD, "build against the installed torch", (python, *self.argv[1:]))]
