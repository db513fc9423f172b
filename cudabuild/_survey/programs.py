"""Find programs, and ask them short questions."""

from __future__ import annotations

import contextlib
import os
import shutil
import signal
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from .._model import Environ

TIMED_OUT = 124


class Answer(NamedTuple):
    status: int
    out: str
    err: str


def which(name: str, environ: Environ) -> Path | None:
    found = shutil.which(name, path=environ.get("PATH", os.defpath))
    return Path(os.path.abspath(found)) if found else None


def ask(
    argv: Sequence[str | Path], environ: Environ, timeout: float = 20, cwd: Path | None = None
) -> Answer:
    """Never raises: a program that cannot start gives 127, and a slow one TIMED_OUT."""
    try:
        child = subprocess.Popen(
            argv,
            env={**environ, "LC_MESSAGES": "C"},
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )
    except (OSError, ValueError) as error:
        return Answer(127, "", str(error))
    try:
        out, err = child.communicate(timeout=timeout)
    except BaseException as error:
        with contextlib.suppress(OSError):
            os.killpg(child.pid, signal.SIGKILL)
        child.wait()
        if isinstance(error, subprocess.TimeoutExpired):
            return Answer(TIMED_OUT, "", f"no answer in {timeout:g} s")
        raise
    return Answer(child.returncode, os.fsdecode(out), os.fsdecode(err))


def entries(variable: str, environ: Environ) -> list[str]:
    return [entry for entry in environ.get(variable, "").split(":") if entry]
