"""The lock that a killed job leaves in torch's JIT folder, on which the next job would hang."""

from __future__ import annotations

import contextlib
import fcntl
import logging
import os
import time
from pathlib import Path

from .._core.console import Console
from .._core.files import read_start
from .._core.log import logging_errors

_log = logging.getLogger(__name__)
_LONGEST_BUILD_SECONDS = 1800
_JIT_START_SECONDS = 3  # between torch taking its lock and ninja showing that the build lives


def remove_dead_locks(folder: Path, torch_folder: Path, console: Console) -> None:
    if not folder.is_dir() or "FileBaton(" not in read_start(
        torch_folder / "utils/cpp_extension.py"
    ):
        return  # a newer torch's lock ends with its process
    for lock in [*folder.glob("*/lock"), *folder.glob("*/*/lock")]:
        with logging_errors(_log, f"looking at {lock}", OSError):
            made = lock.stat().st_mtime
            if not _is_held(lock):
                time.sleep(min(_JIT_START_SECONDS, max(0, made + _JIT_START_SECONDS - time.time())))
                if lock.stat().st_mtime == made and not _is_held(lock):
                    lock.unlink()
                    console.say(f"removed {lock}, which a killed job left")


def _is_held(lock: Path) -> bool:
    """By our ninja shim on any node, or by a torch on this one."""
    with lock.open("r+") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except OSError as error:
            _log.debug("cannot lock %s, so only its age can tell: %s", lock, error)
            return time.time() - lock.stat().st_mtime < _LONGEST_BUILD_SECONDS
    for process in Path("/proc").glob("[0-9]*/fd"):
        with contextlib.suppress(OSError):  # it has ended, or is another user's
            if any(os.readlink(link) == str(lock.resolve()) for link in process.iterdir()):
                return True
    return False
