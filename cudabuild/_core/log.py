"""The debug log: every probe, and every fault that was worked round."""

from __future__ import annotations

import contextlib
import logging
import os
from collections.abc import Callable, Iterator
from pathlib import Path

_FORMAT = "%(asctime)s %(name)s: %(message)s"
_MOST_LINES_HELD = 10_000


@contextlib.contextmanager
def logging_errors(log: logging.Logger, doing: str, *errors: type[Exception]) -> Iterator[None]:
    """Go on after one of these errors, with a line in the debug log."""
    try:
        yield
    except errors as error:
        log.debug("%s failed: %s", doing, error)


class DebugLog(logging.Handler):
    """Masks each line, and holds the lines back until a build has a folder for them."""

    def __init__(self, mask: Callable[[str], str], show: Callable[[str], None] | None) -> None:
        super().__init__()
        self.setFormatter(logging.Formatter(_FORMAT))
        self._mask = mask
        self._show = show
        self._held: list[str] = []
        self._descriptor: int | None = None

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
        line = self.format(record)
        if self._show:
            self._show(self._mask(line))
        self._store(line)

    def _store(self, line: str) -> None:
        if self._descriptor is not None:
            with contextlib.suppress(OSError):  # there is nowhere left to say it
                os.write(self._descriptor, os.fsencode(self._mask(line) + "\n"))
        elif len(self._held) < _MOST_LINES_HELD:
            self._held.append(line)
