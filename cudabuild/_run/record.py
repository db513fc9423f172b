"""The log and the JSON record that every build leaves, with secrets masked."""

from __future__ import annotations

import contextlib
import os
import shutil
import threading
import time
from pathlib import Path

from .._masking import Masker
from .._storage import Storage, try_write_json
from .._textfile import Table

_BUILDS_KEPT = 50
_LONGEST_LINE = 1 << 20


def build_folders(storage: Storage) -> list[Path]:
    """Oldest first."""
    return sorted((storage.state / "builds").glob("[0-9]*"))


class Record:
    def __init__(self, storage: Storage, masker: Masker) -> None:
        now = time.time()
        name = f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime(now))}.{int(now % 1 * 1000):03}"
        self.folder = storage.state / "builds" / f"{name}-{os.getpid()}"
        self.log = self.folder / "log"
        self._masker = masker
        self._partial = {1: b"", 2: b""}
        self._lock = threading.Lock()
        self._descriptor: int | None = None
        with contextlib.suppress(OSError):  # a full quota must not stop the build
            for old in build_folders(storage)[:-_BUILDS_KEPT]:
                shutil.rmtree(old, ignore_errors=True)
            self.folder.mkdir(parents=True, mode=0o700)
            self._descriptor = os.open(self.log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)

    def write(self, stream: int, data: bytes) -> None:
        """Whole lines only, so that a secret is never cut in two. No data means the end."""
        with self._lock:
            pending = self._partial[stream] + data
            cut = (
                pending.rfind(b"\n") + 1 if data and len(pending) < _LONGEST_LINE else len(pending)
            )
            self._partial[stream] = pending[cut:]
            if cut and self._descriptor is not None:
                with contextlib.suppress(OSError):
                    text = self._masker.text(os.fsdecode(pending[:cut]))
                    os.write(self._descriptor, os.fsencode(text))

    @property
    def size(self) -> int:
        return os.fstat(self._descriptor).st_size if self._descriptor is not None else 0

    def save(self, facts: Table) -> None:
        try_write_json(self.folder / "record.json", self._masker.data({"format": 1, **facts}))
