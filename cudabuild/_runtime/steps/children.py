"""Run several shell commands at once, and keep the output of each."""

from __future__ import annotations

import os
import select

from ..execute.process import AnonymousFile, Outcome, exit_status, open_terminal

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal
    from collections.abc import Iterable, Mapping
else:
    import _signal as signal


class Child:
    """Its stderr is a terminal if ours is, so that it chooses the colours that nvcc's would."""

    def __init__(self, command: str, environ: Mapping[str, str]) -> None:
        terminal = open_terminal() if os.isatty(2) else None
        self._stderr, theirs = terminal or os.pipe()
        self._saw_terminal = terminal is not None
        self._stdout = AnonymousFile()
        self._said = bytearray()
        try:
            self._pid = os.posix_spawn(
                "/bin/sh",
                ["sh", "-c", f"exec {command}"],
                environ,
                file_actions=[
                    (os.POSIX_SPAWN_DUP2, self._stdout.descriptor, 1),
                    (os.POSIX_SPAWN_DUP2, theirs, 2),
                ],
                setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),  # which Python ignores
            )
        finally:
            os.close(theirs)

    def fileno(self) -> int:
        return self._stderr

    def read(self) -> Outcome | None:
        """Take in what it has said, and return its outcome if that was all."""
        try:
            said = os.read(self._stderr, 1 << 16)
        except OSError:  # how Linux says that a terminal's other end is closed
            said = b""
        self._said += said
        if said:
            return None
        os.close(self._stderr)
        _, wait_status, usage = os.wait4(self._pid, 0)
        with self._stdout as stdout:
            peak = usage.ru_maxrss * 1024
            outcome = Outcome(exit_status(wait_status), bytes(self._said), peak, stdout.read())
        outcome.saw_terminal = self._saw_terminal
        return outcome

    def stop(self) -> None:
        os.kill(self._pid, signal.SIGTERM)
        while self.read() is None:
            continue


def wait_for_any(children: Iterable[Child], seconds: float | None) -> list[Child]:
    """Return those that have something to be read."""
    return select.select(list(children), [], [], seconds)[0]
