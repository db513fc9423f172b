"""A nested cudabuild's compiles also take their room from the cudabuild above it."""

from __future__ import annotations

from .._runtime.execute.client import Parent
from .._runtime.protocol import Admit, Finished, Grant, Resize


class OuterRoom:
    """The room of one compile. With no cudabuild above, or one that has gone, there always is."""

    def __init__(self, session_folder: str) -> None:
        self._parent: Parent | None = Parent(session_folder) if session_folder else None
        self._is_held = False

    def admit(self, request: Admit, own: Grant) -> Grant:
        """Wait until the outer build has room too, for a compile that stays on this node."""
        if self._parent is None or own.node:
            return own
        unit = request.unit.replace(portable=False, threads=own.threads)
        theirs = self._parent.request(request.replace(unit=unit))
        self._is_held = isinstance(theirs, Grant)
        return own.replace(threads=theirs.threads) if isinstance(theirs, Grant) else own

    def resize(self, threads: int) -> int:
        """Give how many of these cores the outer build grants."""
        if not (self._parent and self._is_held):
            return threads
        theirs = self._parent.request(Resize(threads=threads))
        return theirs.threads if isinstance(theirs, Grant) else threads

    def finish(self, report: Finished) -> None:
        if self._parent and self._is_held:
            self._is_held = False
            self._parent.request(report)

    def close(self) -> None:
        """Dropping the connection hangs up, which gives back any room that it holds."""
        self._parent = None
