"""Start compilers without the cost of importing subprocess, and leave none behind."""

from __future__ import annotations

import os
import sys

from ..rewrite.programs import NOT_FOUND, replace_process

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal
else:
    import _signal as signal  # the public module spends a millisecond on making enums

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_WATCH_SECONDS = 0.25
_STATE, _PARENT, _START_TIME = 0, 1, 19  # in /proc/PID/stat, after the name


class Outcome:
    def __init__(self, status: int, stderr: bytes, peak: int = 0, stdout: bytes = b"") -> None:
        self.status = status
        self.stderr = stderr
        self.stdout = stdout
        self.peak = peak  # resident bytes of the largest process


def run_and_capture(
    argv: list[str], environ: dict[str, str], cwd: str = ".", timeout: int = 0
) -> Outcome:
    """Run a program to its end. As in a shell, signal N gives the status 128 + N."""
    stdout, stderr = _open_anonymous_file(), _open_anonymous_file()
    child = os.fork()
    if child == 0:
        try:
            os.dup2(stdout, 1)
            os.dup2(stderr, 2)
            os.chdir(cwd)
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(timeout)
            replace_process(argv, environ)
        finally:
            os._exit(NOT_FOUND)
    _, wait_status, usage = os.wait4(child, 0)
    code = os.waitstatus_to_exitcode(wait_status)
    status = code if code >= 0 else 128 - code
    return Outcome(status, _read_and_close(stderr), usage.ru_maxrss * 1024, _read_and_close(stdout))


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
