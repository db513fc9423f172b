"""Carry a command's output to the user's stdout and stderr, and a copy of it to the log.

| the user's stream is | the command writes to | the copy comes from |
|---|---|---|
| a file | that file | reading the file back |
| a terminal | a pseudo-terminal | there |
| a pipe, a socket or /dev/null | a pipe | there |
| closed, broken or another device | that stream | nowhere |

So the command itself meets a full disk, and judges it as it would without us.
"""

from __future__ import annotations

import contextlib
import fcntl
import logging
import os
import select
import stat
import termios
from collections.abc import Callable

from .log import logging_errors

_log = logging.getLogger(__name__)

Sink = Callable[[int, bytes], None]

_CHUNK = 1 << 16
_MOST_AFTER_THE_END = 4 << 20  # more than a pipe holds; a daemon that is left may write for ever
_OUTPUT_FLAGS = 1  # in the list that tcgetattr gives


class _Pipe:
    def __init__(self, stream: int) -> None:
        self.stream = stream
        self.ours, self.theirs = self._open()

    def _open(self) -> tuple[int, int]:
        return os.pipe()

    def read(self) -> bytes:
        return os.read(self.ours, _CHUNK)

    def close(self) -> None:
        os.close(self.ours)


class _Terminal(_Pipe):
    """Keys come from the real terminal, so that one gets the modes that the command sets."""

    def _open(self) -> tuple[int, int]:
        ours, theirs = os.openpty()
        self._original = termios.tcgetattr(self.stream)
        modes = list(self._original)
        modes[_OUTPUT_FLAGS] &= ~termios.OPOST  # the real terminal translates the line ends
        termios.tcsetattr(theirs, termios.TCSANOW, modes)
        self._first_modes = self._modes = termios.tcgetattr(theirs)
        self._copy_size(ours)
        return ours, theirs

    def _copy_size(self, to: int) -> None:
        fcntl.ioctl(to, termios.TIOCSWINSZ, fcntl.ioctl(self.stream, termios.TIOCGWINSZ, bytes(8)))

    def resize(self) -> None:
        with contextlib.suppress(OSError):  # it has hung up; and a signal handler may not log
            self._copy_size(self.ours)

    def read(self) -> bytes:
        try:
            data = super().read()
        except OSError:  # EIO is how a pseudo-terminal ends
            data = b""
        self._copy_modes()
        return data

    def _copy_modes(self) -> None:
        with logging_errors(_log, "passing on the terminal's modes", termios.error):
            modes = termios.tcgetattr(self.ours)
            if modes != self._modes:
                self._modes, wanted = modes, list(modes)
                wanted[_OUTPUT_FLAGS] |= self._original[_OUTPUT_FLAGS] & termios.OPOST
                termios.tcsetattr(self.stream, termios.TCSADRAIN, wanted)

    def close(self) -> None:
        if self._modes != self._first_modes:
            with logging_errors(_log, "restoring the terminal's modes", termios.error):
                termios.tcsetattr(self.stream, termios.TCSADRAIN, self._original)
        super().close()


class _FollowedFile:
    """Reads what is added to the user's file."""

    def __init__(self, stream: int) -> None:
        self.stream = stream
        self._reader = os.open(f"/proc/self/fd/{stream}", os.O_RDONLY)
        self._position = os.fstat(stream).st_size

    def copy_news(self, sink: Sink) -> None:
        with logging_errors(_log, "reading the command's output back", OSError):
            size = os.fstat(self._reader).st_size
            if size < self._position:  # as after `> /dev/stdout`
                self._position = 0
            while self._position < size and (
                data := os.pread(self._reader, _CHUNK, self._position)
            ):
                self._position += len(data)
                sink(self.stream, data)

    def close(self) -> None:
        os.close(self._reader)


class Relay:
    """`sink` gets all output. `show` writes to the user's stream; without it, nothing is shown.

    With `filters_stderr`, `show` may hold some of that back, so all of it passes through there.
    """

    def __init__(
        self, sink: Sink, show: Sink | None, keep_terminal: bool, filters_stderr: bool
    ) -> None:
        self.failure: OSError | None = None  # of output that the command took for written
        self._sink, self._show = sink, show
        self._pipes: list[_Pipe] = []
        self._files: list[_FollowedFile] = []
        # Reading a file back would also give what `show` has added to it.
        shares_filtered = filters_stderr and _are_one_stream(1, 2) and not os.isatty(1)
        self.stdout = self._add(_Pipe(1)) if shares_filtered else self._connect(1, keep_terminal)
        self.stderr: int | None
        if filters_stderr and not os.isatty(2):
            self.stderr = self._add(_Pipe(2))
        elif show and not filters_stderr and _are_one_stream(1, 2):
            self.stderr = self.stdout  # one way for both keeps their order
        else:
            self.stderr = self._connect(2, keep_terminal)

    def _connect(self, stream: int, keep_terminal: bool) -> int | None:
        """Give the command's descriptor; None for the user's own."""
        status = os.fstat(stream)
        if self._show is None:
            return self._add(_Pipe(stream))
        if not _is_writable(stream):
            return None
        if stat.S_ISREG(status.st_mode):
            with logging_errors(_log, "opening the command's output for the log", OSError):
                self._files.append(_FollowedFile(stream))
            return None
        if os.isatty(stream) and keep_terminal:
            with logging_errors(_log, "making a pseudo-terminal", OSError, termios.error):
                return self._add(_Terminal(stream))
            return None
        is_device = stat.S_ISCHR(status.st_mode) or stat.S_ISBLK(status.st_mode)
        if is_device and not os.isatty(stream) and status.st_rdev != os.stat(os.devnull).st_rdev:
            return None
        return self._add(_Pipe(stream))

    def _add(self, pipe: _Pipe) -> int:
        self._pipes.append(pipe)
        return pipe.theirs

    def close_commands_ends(self) -> None:
        for pipe in self._pipes:
            os.close(pipe.theirs)

    @property
    def has_pipes(self) -> bool:
        return bool(self._pipes)

    def resize_terminals(self) -> None:
        for pipe in self._pipes:
            if isinstance(pipe, _Terminal):
                pipe.resize()

    def pump(self, seconds: float) -> int:
        """Pass on what has come, or comes in that time. Gives the bytes from pipes."""
        poller = select.poll()
        for pipe in self._pipes:
            poller.register(pipe.ours, select.POLLIN)
            if self._show:
                poller.register(pipe.stream, 0)  # reports only that its reader is gone
        ready = dict(poller.poll(seconds * 1000))
        total = 0
        for pipe in list(self._pipes):
            data = pipe.read() if pipe.ours in ready else b""
            total += len(data)
            is_passed_on = bool(data) and self._pass_on(pipe.stream, data)
            if not is_passed_on and (pipe.ours in ready or pipe.stream in ready):
                self._pipes.remove(pipe)
                pipe.close()  # the command's next write fails, as it would have
        for file in self._files:
            file.copy_news(self._sink)
        return total

    def _pass_on(self, stream: int, data: bytes) -> bool:
        self._sink(stream, data)
        try:
            if self._show:
                self._show(stream, data)
        except OSError as error:
            _log.debug("the command's output is lost: %s", error)
            self.failure = self.failure or error
            return False
        return True

    def drain(self) -> None:
        left = _MOST_AFTER_THE_END
        while left > 0 and (count := self.pump(0)):
            left -= count

    def close(self) -> None:
        while self._pipes:
            self._pipes.pop().close()
        while self._files:
            self._files.pop().close()


def _is_writable(stream: int) -> bool:
    poller = select.poll()
    poller.register(stream, 0)
    is_read_only = fcntl.fcntl(stream, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY
    return not is_read_only and not poller.poll(0)


def _are_one_stream(first: int, second: int) -> bool:
    return os.path.sameopenfile(first, second) and _is_writable(first) == _is_writable(second)
