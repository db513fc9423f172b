"""Many jobs and one environment: they take turns."""

from __future__ import annotations

import contextlib
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path

from .._console import Console
from .._storage import digest, read_json, try_write_json
from .._survey.command import Kind, project_folder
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
    """A flock, since that ends with its holder: a killed job can never block the next."""
    target, command = situation.target, situation.command
    is_project = command.kind is Kind.UV_PROJECT or target is None
    place = target.prefix if target and not is_project else project_folder(command, situation.cwd)
    path = situation.storage.state / "locks" / digest(os.path.realpath(place or "."))
    turn = Turn(path.with_suffix(".json"), digest([command.argv, situation.cwd, identity]))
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
        except OSError:
            console.say(f"cannot lock {path}: do not run two installs into {place} at once")
        yield turn
