"""A shim's connection to the parent: the cudabuild process that runs the build."""

from __future__ import annotations

import os

from .. import protocol

TYPE_CHECKING = False
if TYPE_CHECKING:
    import _socket

    from ..rewrite.record import Record


class Parent:
    """Connects at the first message. A parent that is absent or gone answers None."""

    def __init__(self, session_folder: str) -> None:
        self._folder = session_folder
        self._socket: _socket.socket | None = None

    def request(self, message: Record) -> Record | None:
        """Send one message and wait for its answer."""
        if not self._folder:
            return None
        try:
            if self._socket is None:
                self._socket = _connect(self._folder)
            self._socket.sendall(protocol.encode(message))
            with open(self._socket.fileno(), "rb", closefd=False) as stream:
                return protocol.decode(stream.readline())
        except (OSError, protocol.ProtocolError):
            self._folder = ""  # the compile goes on alone, and there is nobody to tell
            return None

    def report_fault(self, text: str) -> None:
        self.request(protocol.Fault(text=text))


def _connect(session_folder: str) -> _socket.socket:
    import _socket  # the public module is slow to import

    connection = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM)
    # A socket's path may be 108 bytes at most; a descriptor's path is always short.
    folder = os.open(session_folder, os.O_PATH)
    try:
        connection.connect(f"/proc/self/fd/{folder}/{protocol.SOCKET_NAME}")
    finally:
        os.close(folder)
    return connection
