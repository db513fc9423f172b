"""The Unix socket on which shims and the hook reach this process."""

from __future__ import annotations

import contextlib
import json
import os
import socket
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

from .._textfile import Table

Conversation = Callable[[Iterator[Table]], Iterator[Table]]


class Server:
    """Each connection gets a thread, and a generator that answers its messages one by one."""

    def __init__(self, folder: Path, converse: Conversation) -> None:
        self._converse = converse
        self._socket = socket.socket(socket.AF_UNIX)
        descriptor = os.open(folder, os.O_PATH)  # keeps the address short in a deep folder
        try:
            self._socket.bind(f"/proc/self/fd/{descriptor}/socket")
        finally:
            os.close(descriptor)
        self._socket.listen(1024)
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                connection, _ = self._socket.accept()
                threading.Thread(target=self._serve, args=(connection,), daemon=True).start()

    def _serve(self, connection: socket.socket) -> None:
        with contextlib.suppress(OSError), connection, connection.makefile("rb") as lines:
            messages = (json.loads(line) for line in lines if line.endswith(b"\n"))
            for answer in self._converse(messages):
                with contextlib.suppress(OSError):  # its end of the talk follows by itself
                    connection.sendall(json.dumps(answer).encode() + b"\n")

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._socket.close()
