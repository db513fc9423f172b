"""Many jobs and one environment: they take turns."""

from __future__ import annotations

import contextlib
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path

from .._console import Console
from .._storage import digest, read_json, try_write_json
from .._survey.command import project_folder
from .._survey.situation import Situation


class Turn:
    """One job's turn at an environment."""

    def __init__(self, note: Path, request: str) -> None:
        self.has_waited = False
        self._note = note
        self._request = request
        self._before = read_json(note)

    @property
    def is_done_by_another(self) -> bool:
        """Did a job that we waited for finish this very install?"""
        now = read_json(self._note)
        return now != self._before and isinstance(now, dict) and now.get("request") == self._request

    def succeed(self) -> None:
        try_write_json(
            self._note, {"format": 1, "request": self._request, "id": os.urandom(8).hex()}
        )


@contextlib.contextmanager
def environment_lock(situation: Situation, identity: object, console: Console) -> Iterator[Turn]:
    import filelock

    place = (
        situation.target.prefix
        if situation.target
        else project_folder(situation.command, situation.cwd)
    )
    path = situation.storage.state / "locks" / digest(os.path.realpath(place or "."))
    turn = Turn(
        path.with_suffix(".json"), digest([situation.command.argv, situation.cwd, identity])
    )
    lock = filelock.FileLock(path)
    try:
        path.parent.mkdir(exist_ok=True)
        with path.with_suffix(".probe").open("w") as probe:  # filelock would fall back to a
            fcntl.flock(probe, fcntl.LOCK_SH)  # kind of lock that outlives a killed job
        try:
            lock.acquire(timeout=0)
        except filelock.Timeout:
            console.say(f"waiting for another install into {place}")
            lock.acquire(poll_interval=0.2)
            turn.has_waited = True
    except (OSError, NotImplementedError):
        console.say(f"cannot lock {path}: do not run two installs into {place} at once")
    try:
        yield turn
    finally:
        lock.release()
