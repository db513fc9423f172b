"""Find programs, run them for their output, and read their variables."""

from __future__ import annotations

import contextlib
import errno
import logging
import os
import shlex
import shutil
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple, NoReturn

from .errors import not_runnable

_log = logging.getLogger(__name__)

Environ = Mapping[str, str]

TIMED_OUT = 124
NOT_STARTED = 127
_LONGEST_LOGGED = 2000


class Captured(NamedTuple):
    status: int
    stdout: str
    stderr: str


def which(name: str, environ: Environ) -> Path | None:
    found = shutil.which(name, path=environ.get("PATH", os.defpath))
    return Path(os.path.abspath(found)) if found else None


def run_and_capture(
    argv: Sequence[str | Path], environ: Environ, timeout: float = 20, cwd: Path | None = None
) -> Captured:
    """Run a program to its end, and log that. A failure is a status, never an exception."""
    started = time.monotonic()
    try:
        result = _run(argv, environ, timeout, cwd)
    except subprocess.TimeoutExpired:
        result = Captured(TIMED_OUT, "", f"no answer in {timeout:g} s")
    except (OSError, ValueError) as error:
        result = Captured(NOT_STARTED, "", str(error))
    seconds = time.monotonic() - started
    command = shlex.join("<script>" if "\n" in word else word for word in map(str, argv))
    failure = f": {result.stderr.strip()[-_LONGEST_LOGGED:]}" if result.status else ""
    _log.debug("ran %s in %.3f s, status %d%s", command, seconds, result.status, failure)
    return result


def _run(
    argv: Sequence[str | Path],
    environ: Environ,
    timeout: float,
    cwd: Path | None,
) -> Captured:
    child = subprocess.Popen(
        argv,
        env={**environ, "LC_MESSAGES": "C"},
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        start_new_session=True,
    )
    try:
        stdout, stderr = child.communicate(timeout=timeout)
    except BaseException:
        with contextlib.suppress(ProcessLookupError):  # it has ended by itself
            os.killpg(child.pid, signal.SIGKILL)
        child.wait()
        raise
    return Captured(child.returncode, os.fsdecode(stdout), os.fsdecode(stderr))


def as_shell_script(argv: Sequence[str], environ: Environ, error: OSError) -> list[str]:
    """Give the command by which a shell runs a text file with no #! line; else raise `error`."""
    script = which(argv[0], environ)
    if error.errno != errno.ENOEXEC or script is None:
        raise error
    with script.open("rb") as file:
        if b"\0" in file.read(80):
            raise error
    return [str(which("bash", environ) or "/bin/sh"), str(script), *argv[1:]]


def become(argv: Sequence[str], environ: Environ, program: Path | None = None) -> NoReturn:
    """Replace this process by a command. `program` stands in for the one that PATH gives."""
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    try:
        try:
            os.execvpe(program or argv[0], list(argv), environ)
        except OSError as error:
            words = as_shell_script(argv, environ, error)
            os.execve(words[0], words, environ)
    except OSError as error:
        raise not_runnable(argv[0], error) from None


def path_entries(variable: str, environ: Environ) -> list[str]:
    return [entry for entry in environ.get(variable, "").split(":") if entry]


def is_on(pattern: str, environ: Environ) -> bool:
    """Tell whether any variable whose name fits the pattern has a true value."""
    values = [value for name, value in environ.items() if fnmatchcase(name, pattern)]
    return any(value.lower() not in ("", "0", "false", "no", "off") for value in values)
