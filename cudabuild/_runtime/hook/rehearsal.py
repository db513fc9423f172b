"""Find out which compiles a build will start, by letting a fork of it run on without them.

In the fork, each compile and link succeeds at once. It ends before its first side effect, so it
changes nothing, and the compiles that it has seen depend on nothing that is still to happen.
"""

from __future__ import annotations

import builtins
import fcntl
import io
import os
import re
import signal
import stat
import sys
import tempfile
import threading
import warnings

from .. import protocol
from ..reads import python as reads
from . import effects

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

_MOST_CALLS = 5000
_WRITABLE_FILE = rb"(?m)^\S+ .w.s [^/\n]*/(?!dev/|memfd:|SYSV)(?!.*\(deleted\)$)"
_SECONDS_FOR_A_CALL = 5  # a build may be waiting for an object that never comes


def find_obstacle() -> str:
    """Name what may write a source at any time, and that a fork would not wait for."""
    if threading.active_count() > 1:
        return "it has threads of its own"
    with open("/proc/self/maps", "rb") as mappings:
        if re.search(_WRITABLE_FILE, mappings.read()):  # which a fork would write to as well
            return "it has mapped a file for writing"
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return ""
    # A child may have ended long ago, and only never been waited for.
    others = filter(str.isdigit, os.listdir("/proc"))
    return "another of its programs is running" if any(map(_is_running_child, others)) else ""


def _is_running_child(process: str) -> bool:
    try:
        with open(f"/proc/{process}/stat", "rb") as file:
            state, parent = file.read().rpartition(b")")[2].split()[:2]
    except (OSError, ValueError):  # it has just ended
        return False
    return int(parent) == os.getpid() and state != b"Z"


def fork() -> Rehearsal | tuple[list[protocol.Call], str]:
    """In the fork, give the rehearsal. In the build, give the calls and why there are no more."""
    reader, writer = os.pipe()
    with warnings.catch_warnings():  # of native threads, which numpy and torch start
        warnings.simplefilter("ignore", DeprecationWarning)
        child = os.fork()
    if child == 0:
        try:
            return Rehearsal(writer)
        except BaseException:  # the fork must never go on as the build
            os._exit(1)
    os.close(writer)
    with open(reader, "rb") as lines:
        messages = [protocol.decode(line) for line in lines if line.endswith(b"\n")]
    os.waitpid(child, 0)
    calls = [message for message in messages if isinstance(message, protocol.Call)]
    ends = [message.text for message in messages if isinstance(message, protocol.Fault)]
    return calls, ends[0] if ends else "it gave no sign of life"


class Rehearsal:
    """The state of the fork."""

    def __init__(self, pipe: int) -> None:
        self._pipe = open(pipe, "wb")
        self._count = 0
        self._folder = ""  # of the last ninja file that was written
        self._answers: dict[str, bytes] = {}
        reads.stop()
        sys.dont_write_bytecode = True
        self._ninja_file, self._written = tempfile.TemporaryFile(), tempfile.TemporaryFile()
        self._private_ninja_file = f"/proc/self/fd/{self._ninja_file.fileno()}"
        self._cut_off_descriptors()
        self._real_open = builtins.open
        builtins.open = io.open = self._open
        self._remember_answers()
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(_SECONDS_FOR_A_CALL)

    def _cut_off_descriptors(self) -> None:
        """Its output goes nowhere, and what it writes to an open file only ends it."""
        nowhere = os.open(os.devnull, os.O_RDWR)
        own = {nowhere, *(file.fileno() for file in (self._pipe, self._ninja_file, self._written))}
        for descriptor in set(map(int, os.listdir("/proc/self/fd"))) - own:
            try:
                is_file = stat.S_ISREG(os.fstat(descriptor).st_mode) and descriptor > 2
                is_written = fcntl.fcntl(descriptor, fcntl.F_GETFL) & (os.O_WRONLY | os.O_RDWR)
            except OSError:  # that of the listing
                continue
            os.dup2(self._written.fileno() if is_file and is_written else nowhere, descriptor)

    def _open(self, file: Any, mode: str = "r", *arguments: Any, **named: Any) -> Any:
        """torch writes one ninja file again for each extension. Keep that in private."""
        if not isinstance(file, int) and os.path.basename(os.fsdecode(file)) == effects.NINJA_FILE:
            folder = os.path.realpath(os.path.dirname(os.fsdecode(file)))
            if "w" in mode:
                self._folder = folder
            elif set(mode) - set("rbt"):
                self.end(f"it changes {effects.NINJA_FILE}")
            if folder == self._folder:
                file = self._private_ninja_file
        return self._real_open(file, mode, *arguments, **named)

    def _remember_answers(self) -> None:
        """torch asks ninja and the compiler for their versions again for each extension."""
        import subprocess

        ask = subprocess.check_output

        def ask_once(*arguments: Any, **named: Any) -> Any:
            question = repr((arguments, named))
            if question not in self._answers:
                answer = ask(*arguments, **named)
                if not (arguments and effects.is_query(effects.words_of(arguments[0], named))):
                    return answer
                self._answers[question] = answer
            return self._answers[question]

        subprocess.check_output = ask_once

    def hear(self, event: str, arguments: tuple[Any, ...]) -> None:
        """An audit event (PEP 578) comes before what it tells of."""
        if event == "open" and arguments[0] == self._private_ninja_file:
            return
        if effects.is_side_effect(event, arguments, spares_ninja_file=False):
            self.end(f"it has a side effect: {event} {arguments[:1]}")

    def add(self, call: protocol.Call) -> None:
        if os.fstat(self._written.fileno()).st_size:
            self.end("it writes to an open file")
        self._count += 1
        if self._count > _MOST_CALLS:
            self.end(f"it starts more than {_MOST_CALLS} programs")
        self._send(call)
        signal.alarm(_SECONDS_FOR_A_CALL)

    def end(self, reason: str) -> NoReturn:
        try:
            self._send(protocol.Fault(text=reason))
        finally:
            os._exit(0)

    def _send(self, message: protocol.Call | protocol.Fault) -> None:
        self._pipe.write(protocol.encode(message))
        self._pipe.flush()
