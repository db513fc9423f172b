"""Many jobs and one environment: they take turns."""

from __future__ import annotations

import contextlib
import fcntl
import logging
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import psutil

from .._core.console import Console
from .._core.process import Environ
from .._core.storage import digest, read_json, try_write_json

_log = logging.getLogger(__name__)
# These say which job or terminal this is, and so differ between the tasks of one array.
_OF_THE_JOB = re.compile(
    r"(SLURM|SLURMD|SRUN|PMIX?|SSH|XDG_SESSION|TMUX)_.*|_|OLDPWD|SHLVL|HOSTNAME|HOST|TMPDIR|TMUX"
    r"|XDG_RUNTIME_DIR|STY|WINDOW|DISPLAY|COLUMNS|LINES|GPU_DEVICE_ORDINAL|ROCR_VISIBLE_DEVICES"
)
_MOST_FILES = 20_000


def describe_request(command: object, environ: Environ, files: Iterable[Path]) -> str | None:
    """Give a digest that is equal only for the very same install; None for too many files."""
    stamps = []
    for path in (path for named in files for path in _source_files(named)):
        stamps.append(_stamp(path))
        if len(stamps) > _MOST_FILES:
            return None
    variables = {name: v for name, v in environ.items() if not _OF_THE_JOB.fullmatch(name)}
    if variables.get("CUDA_VISIBLE_DEVICES", "") not in ("", "-1"):
        variables["CUDA_VISIBLE_DEVICES"] = "some"
    return digest([command, variables, stamps])


def _stamp(path: str) -> list[object]:
    try:
        status = os.stat(path)
    except OSError:
        return [path]
    return [path, status.st_ino, status.st_size, status.st_mtime_ns]


def _source_files(named: Path) -> Iterator[str]:
    """Yield a file, or those of a tree without what an install leaves there."""
    if not os.path.isdir(named):
        yield str(named)
    for parent, folders, names in os.walk(named, followlinks=True):
        if "pyvenv.cfg" in names or "conda-meta" in folders:
            folders.clear()
            continue
        left_out = {".git", "__pycache__", "build" if parent == str(named) else ""}
        folders[:] = sorted(f for f in folders if f not in left_out and not f.endswith(".egg-info"))
        yield from (os.path.join(parent, name) for name in sorted(names))
        yield from (os.path.join(parent, f, "-") for f in folders)  # counts towards the limit


class Turn:
    """One job's turn at an environment."""

    def __init__(self, note: Path) -> None:
        self.has_waited = False
        self._note = note
        self._request: str | None = None
        self._before = read_json(note)

    def begin(self, request: str | None) -> bool:
        """Give False if a job that we waited for has finished this very install."""
        now, self._request = read_json(self._note), request
        is_new = self.has_waited and now != self._before and isinstance(now, dict)
        if request and is_new and now.get("request") == request:
            return False
        try:  # from here on, the environment is no longer as the note's install left it
            self._note.unlink(missing_ok=True)
        except OSError as error:
            _log.debug("cannot remove %s: %s", self._note, error)
        return True

    def succeed(self) -> None:
        note = {"format": 1, "request": self._request, "id": os.urandom(8).hex()}
        try_write_json(self._note, note)


@contextlib.contextmanager
def take_turn(place: Path, state: Path, console: Console) -> Iterator[Turn]:
    """Hold a flock, since that ends with its holder: a killed job can never block the next."""
    path = state / "locks" / digest(os.path.realpath(place))
    # An install that a build starts shares that build's turn, and takes turns with its siblings.
    held_above = _files_open_above() if path.exists() else set()
    while os.path.realpath(path) in held_above:
        path = path.with_name(digest(path.name))
    turn = Turn(path.with_suffix(".json"))
    with contextlib.ExitStack() as stack:
        try:
            path.parent.mkdir(exist_ok=True)
            lock = stack.enter_context(path.open("w"))
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                console.say(f"waiting for another install into {place}")
                fcntl.flock(lock, fcntl.LOCK_EX)
                turn.has_waited = True
        except OSError as error:
            _log.debug("cannot lock %s: %s", path, error)
            console.say(f"cannot lock {path}: do not run two installs into {place} at once")
        yield turn


def _files_open_above() -> set[str]:
    """Give the files that this process's ancestors have open. No variable has to survive."""
    paths = set()
    for ancestor in psutil.Process().parents():
        folder = f"/proc/{ancestor.pid}/fd"
        with contextlib.suppress(OSError):  # another user's process holds no lock of ours
            for descriptor in os.listdir(folder):
                with contextlib.suppress(OSError):  # it was closed meanwhile
                    paths.add(os.readlink(f"{folder}/{descriptor}"))
    return paths
