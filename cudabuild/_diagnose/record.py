"""The log, the debug log and the JSON record that every build leaves, with secrets masked."""

from __future__ import annotations

import logging
import os
import shutil
import threading
import time
from pathlib import Path

from .._core.files import Table
from .._core.log import DebugLog
from .._core.masking import Masker
from .._core.own_files import PACKAGE_FOLDER, cudabuild_command
from .._core.storage import Storage, read_json, try_write_json
from .._core.streams import write_all

_log = logging.getLogger(__name__)
_BUILDS_KEPT = 50
_RECORDER = (
    "import sys; sys.path[0:0] = [sys.argv.pop(1)]; "
    "from cudabuild._cli.jit_record import main; sys.exit(main(sys.argv[1:]))"
)


def jit_recorder(storage: Storage, python: Path | None) -> list[str]:
    """Give the command with which ninja's shim records a build that has no parent."""
    places = [f"--state-dir={storage.state}", f"--cache-dir={storage.common}"]
    start = [*cudabuild_command()[:-1], "-c", _RECORDER, str(PACKAGE_FOLDER.parent)]
    return [*start, *places, *([f"--python={python}"] if python else [])]


def build_folders(storage: Storage) -> list[Path]:
    """Give the folders of the recorded builds, oldest first."""
    return sorted((storage.state / "builds").glob("[0-9]*"))


def read_record(folder: Path) -> Table:
    """Give a build's record; nothing if it was not written, or is damaged."""
    record = read_json(folder / "record.json")
    return record if isinstance(record, dict) else {}


class BuildRecord:
    """A full quota must not stop the build: a failure to write is only told."""

    def __init__(self, storage: Storage, masker: Masker, debug_log: DebugLog) -> None:
        now = time.time()
        name = f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime(now))}.{int(now % 1 * 1000):03}"
        self.folder = storage.state / "builds" / f"{name}-{os.getpid()}"
        self.log = self.folder / "log"
        self._masker = masker
        self._unfinished_lines = {1: b"", 2: b""}
        self._lock = threading.Lock()
        self._descriptor: int | None = None
        self._is_cut_short = False
        try:
            for old in build_folders(storage)[:-_BUILDS_KEPT]:
                shutil.rmtree(old, ignore_errors=True)
            self.folder.mkdir(parents=True, mode=0o700)
            self._descriptor = os.open(self.log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
            debug_log.write_to(self.folder / "debug.log")
        except OSError as error:
            _log.warning("this build has no log in %s: %s", self.folder.parent, error.strerror)

    def write(self, stream: int, data: bytes) -> None:
        """Hold the end back, so that a secret is never cut in two."""
        with self._lock:
            pending = self._unfinished_lines[stream] + data
            end = self._masker.safe_length(pending)
            self._unfinished_lines[stream] = pending[end:]
            self._append(pending[:end])

    def flush(self) -> None:
        with self._lock:
            for stream, pending in self._unfinished_lines.items():
                self._append(pending)
                self._unfinished_lines[stream] = b""

    def _append(self, data: bytes) -> None:
        if data and self._descriptor is not None and not self._is_cut_short:
            try:
                write_all(self._descriptor, os.fsencode(self._masker.text(os.fsdecode(data))))
            except OSError as error:
                self._is_cut_short = True
                _log.warning("the log %s ends early: %s", self.log, error.strerror)

    @property
    def is_whole(self) -> bool:
        return self._descriptor is not None and not self._is_cut_short

    @property
    def size(self) -> int:
        return os.fstat(self._descriptor).st_size if self._descriptor is not None else 0

    def save(self, facts: Table) -> None:
        try_write_json(self.folder / "record.json", self._masker.data({"format": 1, **facts}))
