"""Start compilers without the cost of importing subprocess, and leave none behind."""

from __future__ import annotations

import os
import signal
import sys

from .context import INSIDE_VARIABLE

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Outcome:
    def __init__(self, status: int, stderr: bytes, peak: int = 0, stdout: bytes = b"") -> None:
        self.status = status
        self.stderr = stderr
        self.stdout = stdout
        self.peak = peak  # resident bytes of the largest process


def compiler_environment() -> dict[str, str]:
    return {**os.environ, INSIDE_VARIABLE: "1"}


def replace_with(argv: list[str], env: dict[str, str]) -> int:
    """Become `argv`. Returns only when it cannot be started."""
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    try:
        os.execve(which(argv[0], env.get("PATH", "")) or argv[0], argv, env)
    except OSError as error:
        message = f"cudabuild: cannot run {argv[0]}: {error.strerror}. Is its module loaded?\n"
        os.write(2, os.fsencode(message))
    return 127


def which(name: str, path: str) -> str | None:
    if "/" in name:
        return name
    for folder in path.split(":"):
        candidate = os.path.join(folder, name)
        if os.path.isfile(candidate) and os.access(candidate, os.X_OK):
            return candidate
    return None


def run(argv: list[str], env: dict[str, str], cwd: str = ".", timeout: int = 0) -> Outcome:
    out, err = _scratch_file(), _scratch_file()
    child = os.fork()
    if child == 0:
        try:
            os.dup2(out, 1)
            os.dup2(err, 2)
            os.chdir(cwd)
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(timeout)
            replace_with(argv, env)
        finally:
            os._exit(127)
    _, status, usage = os.wait4(child, 0)
    code = os.waitstatus_to_exitcode(status)
    return Outcome(
        code if code >= 0 else 128 - code, _drain(err), usage.ru_maxrss * 1024, _drain(out)
    )


def _scratch_file() -> int:
    if hasattr(os, "memfd_create"):
        return os.memfd_create("output")
    import tempfile

    descriptor, name = tempfile.mkstemp()
    os.unlink(name)
    return descriptor


def _drain(descriptor: int) -> bytes:
    with open(descriptor, "rb") as file:
        file.seek(0)
        return file.read()


def _stat_fields(pid: int | str) -> list[bytes]:
    """State, parent and the rest of /proc/PID/stat; empty for a process that is gone."""
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            return file.read().rpartition(b")")[2].split()
    except OSError:
        return []


def process_identity(pid: int) -> str:
    """Names one running process on one machine, also after its number is used again."""
    fields = _stat_fields(pid)
    if not fields or fields[0] == b"Z":
        return ""
    return f"{pid} {fields[19].decode()} {os.uname().nodename}"


def kill_descendants() -> None:
    children: dict[int, list[int]] = {}
    for name in filter(str.isdigit, os.listdir("/proc")):
        fields = _stat_fields(name)
        if fields:
            children.setdefault(int(fields[1]), []).append(int(name))
    pending = list(children.get(os.getpid(), []))
    for pid in pending:
        pending += children.get(pid, [])
        try:
            os.kill(pid, signal.SIGTERM)
        except OSError:
            continue


def stop_with(owner: str) -> None:
    """Take our compilers down when we are signalled, or when the wrapped command is gone."""

    def stop(number: int, _frame: object) -> None:
        kill_descendants()
        sys.exit(128 + number)

    def look_for_owner(_number: int, frame: object) -> None:
        if process_identity(pid) != owner:
            stop(signal.SIGTERM, frame)

    for number in _STOP_SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, stop)
    pid = int(owner.split()[0]) if owner else 0
    if owner and process_identity(pid) == owner:
        signal.signal(signal.SIGALRM, look_for_owner)
        signal.setitimer(signal.ITIMER_REAL, 0.25, 0.25)


def stop_watching() -> None:
    """Disarm the timer: it outlives its handler, at exit and at exec, and would then kill."""
    signal.setitimer(signal.ITIMER_REAL, 0)
