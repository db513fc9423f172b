"""Many jobs and one environment: they take turns."""

from __future__ import annotations

import contextlib
import fcntl
import logging
import os
from collections.abc import Iterator
from pathlib import Path

from .._core.console import Console
from .._core.storage import digest, read_json, try_write_json

_log = logging.getLogger(__name__)


class Turn:
    """One job's turn at an environment."""

    def __init__(self, note: Path, request: str) -> None:
        self.has_waited = False
        self._note = note
        self._request = request
        self._before = read_json(note)

    @property
    def is_done_by_another(self) -> bool:
        """Whether a job that we waited for has finished this very install."""
        now = read_json(self._note)
        return now != self._before and isinstance(now, dict) and now.get("request") == self._request

    def succeed(self) -> None:
        note = {"format": 1, "request": self._request, "id": os.urandom(8).hex()}
        try_write_json(self._note, note)


@contextlib.contextmanager
def take_turn(place: Path, request: str, state: Path, console: Console) -> Iterator[Turn]:
    """Hold a flock, since that ends with its holder: a killed job can never block the next."""
    path = state / "locks" / digest(os.path.realpath(place))
    turn = Turn(path.with_suffix(".json"), request)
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
