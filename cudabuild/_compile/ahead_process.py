"""The process that compiles one file before its turn, and the files that it leaves waiting."""

from __future__ import annotations

import contextlib
import fcntl
import logging
import os
import shutil
import struct
import subprocess
import termios
import tty
from tempfile import TemporaryFile

from .._core.own_files import helper_command
from .._runtime import protocol
from .._runtime.execute.process import is_running
from .._runtime.protocol import AheadResult
from .foreseen import Job

_log = logging.getLogger(__name__)


def check_same_surroundings(process: str) -> None:
    """Raise OSError if a path may mean another file to the build than to us, as in a container."""
    theirs = f"/proc/{process.partition(' ')[0]}"
    if not is_running(process) or os.stat(theirs).st_uid != os.geteuid():
        raise OSError("the build is out of sight, or another user's")
    has_same_mounts = os.readlink(f"{theirs}/ns/mnt") == os.readlink("/proc/self/ns/mnt")
    if not has_same_mounts or os.readlink(f"{theirs}/root") != os.readlink("/proc/self/root"):
        raise OSError("the build has other mounts")


class AheadProcess:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._process: subprocess.Popen[bytes] | None = None
        self._is_stopped = False

    def run(self) -> AheadResult | None:
        """None leaves the file to its own shim."""
        job = self._job
        try:
            reply, stderr = self._start_and_wait()
            answer = protocol.decode(reply)
        except (OSError, protocol.ProtocolError) as error:
            if not self._is_stopped:
                _log.debug("%s was not compiled ahead: %s", job.line.source, error)
            return None
        if isinstance(answer, AheadResult):
            return answer.replace(stderr=os.fsdecode(stderr))
        _log.debug("%s waits for its turn: %s", job.line.source, answer.to_dict().get("text"))
        return None

    def stop(self) -> None:
        self._is_stopped = True
        if self._process:
            self._process.terminate()

    def _start_and_wait(self) -> tuple[bytes, bytes]:
        job = self._job
        with TemporaryFile() as task, TemporaryFile() as reply, TemporaryFile() as errors:
            task.write(protocol.encode(job.task))
            task.seek(0)
            # A compiler chooses its colours by what it writes to.
            terminal = None if job.call.columns is None else _open_terminal(job.call.columns)
            try:
                self._process = subprocess.Popen(
                    helper_command("task"),
                    cwd=job.call.folder,
                    env=job.call.environ,
                    stdin=task,
                    stdout=reply,
                    stderr=terminal[1] if terminal else errors,
                )
                if self._is_stopped:
                    self._process.terminate()
            finally:
                shown = _read_terminal(*terminal) if terminal else b""
            self._process.wait()
            reply.seek(0)
            errors.seek(0)
            return reply.read(), shown or errors.read()


def _open_terminal(columns: int) -> tuple[int, int]:
    ours, theirs = os.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 0, columns, 0, 0))
    tty.setraw(theirs)
    return ours, theirs


def _read_terminal(ours: int, theirs: int) -> bytes:
    os.close(theirs)
    text = b""
    with open(ours, "rb", buffering=0) as stream, contextlib.suppress(OSError):  # at its end
        while part := stream.read(1 << 16):
            text += part
    return text


def put_in_place(job: Job, result: AheadResult) -> None:
    """Raises OSError."""
    if result.depfile:
        shutil.move(f"{job.waiting}.d", result.depfile)
    os.replace(f"{job.waiting}.o", job.line.output)


def find_changed_input(result: AheadResult) -> str | None:
    """Raises OSError for one that is gone."""
    edited = (path for path in result.inputs if os.stat(path).st_ctime_ns > result.began)
    return next(edited, None) or next(filter(os.path.isfile, result.absent), None)


def remove_outdated(job: Job) -> None:
    """So that ninja cannot change its mind, and link an object that is being written over."""
    if job.task.is_under_ninja and job.task.owns_output and not os.path.islink(job.line.output):
        with contextlib.suppress(OSError):  # there is none, or the compile will say what is wrong
            os.unlink(job.line.output)


def remove_waiting(job: Job) -> None:
    for ending in (".o", ".d"):
        with contextlib.suppress(OSError):  # it was taken, or never made
            os.unlink(job.waiting + ending)
