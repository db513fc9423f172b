"""The debug log: every probe, and every fault that was worked round."""

from __future__ import annotations

import contextlib
import errno
import logging
import os
from collections.abc import Callable, Iterator
from pathlib import Path

from .streams import write_all

_FORMAT = "%(asctime)s %(name)s: %(message)s"
_MOST_LINES_HELD = 10_000
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS)


@contextlib.contextmanager
def logging_errors(log: logging.Logger, doing: str, *errors: type[Exception]) -> Iterator[None]:
    """Go on after one of these errors, with a line in the debug log. A full disk is also told."""
    try:
        yield
    except errors as error:
        log.debug("%s failed: %s", doing, error)
        if isinstance(error, OSError) and error.errno in _NO_ROOM:
            log.warning("%s failed: %s; going on without that", doing, error.strerror)


class DebugLog(logging.Handler):
    """Masks each line, and holds the lines back until a build has a folder for them.

    A warning is for the user too.
    """

    def __init__(self, mask: Callable[[str], str], show: Callable[[str], None] | None) -> None:
        super().__init__()
        self.setFormatter(logging.Formatter(_FORMAT))
        self._mask = mask
        self._show = show
        self._held: list[str] = []
        self._descriptor: int | None = None
        self._warnings: list[str] = []
        self._tell: Callable[[str], None] = self._warnings.append

    def tell_warnings(self, tell: Callable[[str], None]) -> None:
        self._tell = tell
        for warning in self._warnings:
            tell(warning)

    def start(self) -> None:
        logger = logging.getLogger(__name__.partition(".")[0])
        logger.handlers, logger.propagate = [self], False
        logger.setLevel(logging.DEBUG)

    def write_to(self, path: Path) -> None:
        self._descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        held, self._held = self._held, []
        for line in held:
            self._store(line)

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.WARNING:
            self._tell(record.getMessage())
        line = self.format(record)
        if self._show:
            self._show(self._mask(line))
        self._store(line)

    def _store(self, line: str) -> None:
        if self._descriptor is not None:
            try:
                write_all(self._descriptor, os.fsencode(self._mask(line) + "\n"))
            except OSError as error:
                self._descriptor = None
                self._tell(f"the debug log ends early: {error.strerror}")
        elif len(self._held) < _MOST_LINES_HELD:
            self._held.append(line)
