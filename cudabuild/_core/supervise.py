"""Run a command with its output, status and signals passing through, and leave nothing running."""

from __future__ import annotations

import contextlib
import ctypes
import os
import selectors
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from types import FrameType

import psutil

from .errors import Interrupted, not_runnable
from .process import Environ

Sink = Callable[[int, bytes], None]

_STOPPING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
_PASSED_ON = (signal.SIGUSR1, signal.SIGUSR2)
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


def _has_signal_from_terminal(number: int) -> bool:
    """Ctrl-C reaches the whole foreground group, the command included."""
    for descriptor in (0, 1, 2) if number in (signal.SIGINT, signal.SIGQUIT) else ():
        with contextlib.suppress(OSError):
            return os.tcgetpgrp(descriptor) == os.getpgrp()
    return False


def _channel(descriptor: int, keep_terminal: bool) -> tuple[int, int]:
    if not (keep_terminal and os.isatty(descriptor)):
        return os.pipe()
    import fcntl
    import termios
    import tty

    ours, theirs = os.openpty()
    tty.setraw(theirs)
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, fcntl.ioctl(descriptor, termios.TIOCGWINSZ, bytes(8)))
    return ours, theirs


def run(
    argv: Sequence[str],
    env: Environ,
    sink: Sink,
    cancel: threading.Event,
    keep_terminal: bool = False,
    niceness: int = 0,
    cwd: Path | None = None,
) -> int:
    """Gives the exit status, which is negative for a signal. Raises Interrupted."""
    if niceness > os.nice(0):
        os.nice(niceness - os.nice(0))
    channels = {descriptor: _channel(descriptor, keep_terminal) for descriptor in (1, 2)}
    try:
        child = subprocess.Popen(
            argv, env=env, cwd=cwd, stdout=channels[1][1], stderr=channels[2][1], close_fds=False
        )
    except OSError as error:
        raise not_runnable(argv[0], error) from None
    finally:
        for _, theirs in channels.values():
            os.close(theirs)
    received: list[tuple[int, float]] = []

    def on_signal(number: int, _frame: FrameType | None) -> None:
        if not _has_signal_from_terminal(number):
            child.send_signal(number)
        if number in _STOPPING:
            received.append((number, time.monotonic() + _GRACE_SECONDS))

    with selectors.DefaultSelector() as selector, _handling(_STOPPING + _PASSED_ON, on_signal):
        for descriptor, (ours, _) in channels.items():
            selector.register(ours, selectors.EVENT_READ, descriptor)
        while child.poll() is None and not cancel.is_set():
            if received and time.monotonic() > received[0][1]:
                break
            if selector.get_map():
                _pump(selector, sink, 0.1)
            else:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    child.wait(0.1)
        own_status = child.poll()
        if received or own_status is None or own_status < 0:
            stop_descendants()
        deadline = time.monotonic() + _GRACE_SECONDS  # a daemon that it left may hold the pipes
        while not cancel.is_set() and _pump(selector, sink, 0) and time.monotonic() < deadline:
            pass
        for key in list(selector.get_map().values()):
            os.close(key.fd)
    if received and (own_status is None or own_status < 0):
        raise Interrupted(received[0][0])
    if received:
        raise SystemExit(own_status)  # it handled the signal; no further step may start
    return 1 if own_status is None else own_status


def _pump(selector: selectors.BaseSelector, sink: Sink, timeout: float) -> bool:
    ready = selector.select(timeout) if selector.get_map() else []
    for key, _ in ready:
        try:
            data = os.read(key.fd, 1 << 16)
            sink(key.data, data)
        except OSError:  # a terminal's end, or our own reader is gone: the command learns it too
            data = b""
        if not data:
            selector.unregister(key.fd)
            os.close(key.fd)
    return bool(ready)
