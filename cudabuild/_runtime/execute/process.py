"""Start compilers without the cost of importing subprocess, and leave none behind."""

from __future__ import annotations

import os
import sys
import time

from ..rewrite.programs import NOT_FOUND, replace_process

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal
else:
    import _signal as signal  # the public module spends a millisecond on making enums

KILLED = 128 + signal.SIGKILL
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_WATCH_SECONDS = 0.25
_STATE, _PARENT, _START_TIME = 0, 1, 19  # in /proc/PID/stat, after the name


class Outcome:
    def __init__(self, status: int, stderr: bytes, peak: int = 0, stdout: bytes = b"") -> None:
        self.status = status
        self.stderr = stderr
        self.stdout = stdout
        self.peak = peak  # resident bytes of the largest process
        self.cpu_seconds = float("inf")  # if they are not known
        self.saw_terminal = False  # its stderr was one
        self.ended = time.monotonic_ns()


class AnonymousFile:
    """A file that needs no room on a disk, and that our children can open by `path`."""

    def __init__(self) -> None:
        self.descriptor = _open_anonymous_file()
        os.set_inheritable(self.descriptor, True)
        self.path = f"/proc/self/fd/{self.descriptor}"

    def __enter__(self) -> AnonymousFile:
        return self

    def __exit__(self, *_error: object) -> None:
        os.close(self.descriptor)

    def read(self) -> bytes:
        return _read_and_close(os.dup(self.descriptor))


def run_and_capture(argv: list[str], environ: dict[str, str], as_shown: bool = False) -> Outcome:
    """Run a program to its end. As in a shell, signal N gives the status 128 + N.

    With `as_shown`, its stderr is a terminal if ours is, so that it chooses the same colours.
    """
    terminal = open_terminal() if as_shown and os.isatty(2) else None
    stdout = _open_anonymous_file()
    stderr = terminal[1] if terminal else _open_anonymous_file()
    child = os.fork()
    if child == 0:
        try:
            os.dup2(stdout, 1)
            os.dup2(stderr, 2)
            replace_process(argv, environ)
        finally:
            os._exit(NOT_FOUND)
    shown = _read_terminal(*terminal) if terminal else b""
    _, wait_status, usage = os.wait4(child, 0)
    status = exit_status(wait_status)
    said = shown if terminal else _read_and_close(stderr)
    outcome = Outcome(status, said, usage.ru_maxrss * 1024, _read_and_close(stdout))
    outcome.cpu_seconds = usage.ru_utime + usage.ru_stime
    outcome.saw_terminal = terminal is not None
    return outcome


def exit_status(wait_status: int) -> int:
    code = os.waitstatus_to_exitcode(wait_status)
    return code if code >= 0 else 128 - code


def terminal_width() -> int:
    return os.get_terminal_size(2).columns


def open_terminal() -> tuple[int, int] | None:
    """Return both ends of a terminal of our stderr's size that passes bytes on as they are."""
    import fcntl
    import termios

    try:
        ours, theirs = os.openpty()
    except OSError:  # none is left, which costs only the colours
        return None
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, fcntl.ioctl(2, termios.TIOCGWINSZ, bytes(8)))
    modes = termios.tcgetattr(theirs)
    modes[1] &= ~termios.OPOST
    termios.tcsetattr(theirs, termios.TCSANOW, modes)
    return ours, theirs


def _read_terminal(ours: int, theirs: int) -> bytes:
    os.close(theirs)
    parts = []
    try:
        while part := os.read(ours, 1 << 16):
            parts.append(part)
    except OSError:  # how Linux says that the other end is closed
        pass
    os.close(ours)
    return b"".join(parts)


def _open_anonymous_file() -> int:
    if hasattr(os, "memfd_create"):
        return os.memfd_create("output")
    import tempfile

    descriptor, name = tempfile.mkstemp()
    os.unlink(name)
    return descriptor


def _read_and_close(descriptor: int) -> bytes:
    with open(descriptor, "rb") as file:
        file.seek(0)
        return file.read()


def _read_stat(pid: int) -> list[bytes]:
    """Return the fields of /proc/PID/stat after the name; none for a process that is gone."""
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            return file.read().rpartition(b")")[2].split()
    except OSError:
        return []


def process_identity(pid: int) -> str:
    """Name one running process on one machine, also after its number is used again."""
    fields = _read_stat(pid)
    if not fields or fields[_STATE] == b"Z":
        return ""
    return f"{pid} {fields[_START_TIME].decode()} {os.uname().nodename}"


def is_running(identity: str) -> bool:
    """Is this the identity of a process that we can see?"""
    return bool(identity) and process_identity(int(identity.split()[0])) == identity


def kill_descendants() -> None:
    children: dict[int, list[int]] = {}
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        fields = _read_stat(pid)
        if fields:
            children.setdefault(int(fields[_PARENT]), []).append(pid)
    pending = list(children.get(os.getpid(), []))
    while pending:
        pid = pending.pop(0)
        pending += children.get(pid, [])
        try:
            os.kill(pid, signal.SIGTERM)
        except OSError:  # it has ended by itself
            continue


class EndWith:
    """In this block, kill our descendants and exit on a signal, or when an owner has ended."""

    def __init__(self, *owners: str) -> None:
        self._owners = [owner for owner in owners if is_running(owner)]  # not those on other nodes

    def __enter__(self) -> None:
        for number in _STOP_SIGNALS:
            if signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, self._stop)
        if self._owners:
            signal.signal(signal.SIGALRM, self._check_owners)
            signal.setitimer(signal.ITIMER_REAL, _WATCH_SECONDS, _WATCH_SECONDS)

    def __exit__(self, *_error: object) -> None:
        # The timer outlives its handler, at exit and at exec, and would then kill.
        signal.setitimer(signal.ITIMER_REAL, 0)

    def _check_owners(self, _number: int, frame: object) -> None:
        if not all(map(is_running, self._owners)):
            self._stop(signal.SIGTERM, frame)

    def _stop(self, number: int, _frame: object) -> None:
        kill_descendants()
        sys.exit(128 + number)
