"""Run a command with its output, status and signals passing through, and leave nothing running."""

from __future__ import annotations

import contextlib
import ctypes
import errno
import os
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from types import FrameType

import psutil

from .errors import Interrupted, UserError, not_runnable
from .process import Environ, as_shell_script
from .relay import Relay, Sink

_STOPPING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
_PASSED_ON = (signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM, signal.SIGXCPU)
_GRACE_SECONDS = 3.0
_PR_SET_CHILD_SUBREAPER = 36


def stop_descendants() -> None:
    """Orphans are ours too, since we are their subreaper."""
    for stop in (psutil.Process.terminate, psutil.Process.kill, psutil.Process.kill):
        children = psutil.Process().children(recursive=True)
        for child in children:
            with contextlib.suppress(psutil.Error):
                stop(child)
        psutil.wait_procs(children, timeout=_GRACE_SECONDS / 3)


@contextlib.contextmanager
def stopping_signals() -> Iterator[None]:
    """Turn a signal to stop into an exception, so that all is cleaned up on the way out."""

    def interrupt(number: int, _frame: FrameType | None) -> None:
        raise Interrupted(number)

    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    with _handling(_STOPPING, interrupt):
        try:
            yield
        except BaseException:
            with _handling(_STOPPING, lambda *_: None):
                stop_descendants()
            raise


@contextlib.contextmanager
def _handling(
    numbers: Sequence[int], handler: Callable[[int, FrameType | None], None]
) -> Iterator[None]:
    heeded = [number for number in numbers if signal.getsignal(number) != signal.SIG_IGN]
    previous = {number: signal.signal(number, handler) for number in heeded}
    try:
        yield
    finally:
        for number, old in previous.items():
            signal.signal(number, old)


def _is_in_foreground() -> bool:
    for descriptor in (0, 1, 2):
        with contextlib.suppress(OSError):  # not our terminal
            return os.tcgetpgrp(descriptor) == os.getpgrp()
    return False


class _Keyboard:
    """Tells Ctrl-C, which has reached the command too, from a `kill -INT` of us alone.

    A Python handler cannot see a signal's sender, so a shell in our group stands witness.
    """

    def __init__(self) -> None:
        self._witness: subprocess.Popen[bytes] | None = None
        if any(map(os.isatty, (0, 1, 2))):
            argv = ["/bin/sh", "-c", "trap exit INT QUIT; read line"]
            self._witness = subprocess.Popen(argv, stdin=subprocess.PIPE, env={})

    def has_sent(self, number: int) -> bool:
        if self._witness and number in (signal.SIGINT, signal.SIGQUIT) and _is_in_foreground():
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._witness.wait(_GRACE_SECONDS / 3)
                return True
        return False

    def close(self) -> None:
        if self._witness:
            self._witness.kill()
            self._witness.communicate()


class _Signals:
    """Passes signals on, and says when the command has had its time to stop."""

    def __init__(self, child: subprocess.Popen[bytes], relay: Relay, keyboard: _Keyboard) -> None:
        self.first_to_stop: int | None = None
        self._child, self._relay, self._keyboard = child, relay, keyboard
        self._deadline: float | None = None

    def handle(self, number: int, _frame: FrameType | None) -> None:
        if number == signal.SIGWINCH:
            self._relay.resize_terminals()
            return
        is_from_terminal = self._keyboard.has_sent(number)
        if not is_from_terminal:
            self._child.send_signal(number)
        if number not in _STOPPING:
            return
        # A command may take its time over SIGTERM or a first Ctrl-C. After the other signals make
        # only waits for its compiles, which have not got them.
        may_take_time = number == signal.SIGTERM or (is_from_terminal and not self.first_to_stop)
        if not may_take_time and self._deadline is None:
            self._deadline = time.monotonic() + _GRACE_SECONDS
        self.first_to_stop = self.first_to_stop or number

    @property
    def is_overdue(self) -> bool:
        return self._deadline is not None and time.monotonic() > self._deadline


def run(
    argv: Sequence[str],
    env: Environ,
    sink: Sink,
    cancel: threading.Event,
    keep_terminal: bool = False,
    niceness: int = 0,
    cwd: Path | None = None,
    show: Sink | None = None,
    filters_stderr: bool = False,
) -> int:
    """Give the exit status, which is negative for a signal. Raises Interrupted.

    `sink` gets a copy of the output. With `show`, which writes to our own stdout or stderr, the
    output is for the user too, and the command may get those streams themselves: see Relay.
    """
    if niceness > os.nice(0):
        os.nice(niceness - os.nice(0))
    relay = Relay(sink, show, keep_terminal, filters_stderr)
    with contextlib.closing(relay), contextlib.closing(_Keyboard()) as keyboard:
        try:
            child = _start(argv, env, cwd, relay)
        except OSError as error:
            raise not_runnable(argv[0], error) from None
        finally:
            relay.close_commands_ends()
        signals = _Signals(child, relay, keyboard)
        with _handling((*_STOPPING, *_PASSED_ON, signal.SIGWINCH), signals.handle):
            while child.poll() is None and not cancel.is_set() and not signals.is_overdue:
                if relay.has_pipes:
                    relay.pump(0.1)
                else:
                    with contextlib.suppress(subprocess.TimeoutExpired):
                        child.wait(0.1)
                    relay.pump(0)
            status = child.poll()
            if signals.first_to_stop or status is None or status < 0:
                stop_descendants()
            if not cancel.is_set():
                relay.drain()
    if signals.first_to_stop and (status is None or status < 0):
        raise Interrupted(signals.first_to_stop)
    if status in (0, -signal.SIGPIPE) and relay.failure:
        raise _lost_output(relay.failure)
    if signals.first_to_stop:
        raise SystemExit(status)  # it handled the signal; no further step may start
    return 1 if status is None else status


def _start(
    argv: Sequence[str], env: Environ, cwd: Path | None, relay: Relay
) -> subprocess.Popen[bytes]:
    def start(words: Sequence[str]) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            words, env=env, cwd=cwd, stdout=relay.stdout, stderr=relay.stderr, close_fds=False
        )

    try:
        return start(argv)
    except OSError as error:
        if error.errno != errno.ENOEXEC:
            raise
        return start(as_shell_script(argv, env, error))


def _lost_output(error: OSError) -> BaseException:
    if isinstance(error, BrokenPipeError):
        return Interrupted(signal.SIGPIPE)
    fix = "send it to a file, and run the command again"
    return UserError(f"cannot pass on the command's output: {error.strerror}", fix, 1)
