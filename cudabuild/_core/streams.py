"""Our own stdin, stdout and stderr: a write to them is whole, or it is an error."""

from __future__ import annotations

import contextlib
import io
import os
import select
import signal
import sys
from collections.abc import Iterator
from typing import Any

from .errors import Interrupted, UserError


def write_all(descriptor: int, data: bytes) -> None:
    while data:
        try:
            data = data[os.write(descriptor, data) :]
        except BlockingIOError:  # another program has made the descriptor non-blocking
            select.select([], [descriptor], [])


def reserve_closed_streams() -> None:
    """Keep the files that we open off a closed 0, 1 or 2.

    Reading or writing there still fails, and a program that we start finds it closed.
    """
    for descriptor, wrong_way in enumerate((os.O_WRONLY, os.O_RDONLY, os.O_RDONLY)):
        try:
            os.fstat(descriptor)
        except OSError:
            os.open(os.devnull, wrong_way | os.O_CLOEXEC)  # gets the lowest free number
    if sys.stdin is None:
        sys.stdin = open(0, closefd=False)


class _Stdout(io.RawIOBase):
    """Its errors are no OSError, which argparse and some of our own handlers pass over."""

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        try:
            write_all(1, bytes(data))
        except BrokenPipeError:
            raise Interrupted(signal.SIGPIPE) from None
        except OSError as error:
            fix = "send it to a file that can be written, on a disk with room"
            raise UserError(f"cannot write to stdout: {error.strerror}", fix, 1) from None
        return len(data)


@contextlib.contextmanager
def checked_stdout() -> Iterator[None]:
    """Make `print` write at once, and end the run if it cannot."""
    stream = sys.stdout
    if stream is sys.__stdout__:  # else a caller of `main` has its own
        encoding = stream.encoding if stream else "utf-8"
        raw: Any = _Stdout()
        stream = io.TextIOWrapper(raw, encoding, "backslashreplace", write_through=True)
    with contextlib.redirect_stdout(stream):
        yield
