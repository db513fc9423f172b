"""The Unix socket on which shims and the hook reach this process."""

from __future__ import annotations

import logging
import os
import socket
import threading
from collections.abc import Callable
from pathlib import Path

from .._runtime.protocol import SOCKET_NAME, ProtocolError
from .conversation import Conversation

_log = logging.getLogger(__name__)


class Server:
    """Gives each connection a thread and a conversation."""

    def __init__(self, folder: Path, start_conversation: Callable[[], Conversation]) -> None:
        self._start_conversation = start_conversation
        self._is_closed = False
        self._socket = socket.socket(socket.AF_UNIX)
        descriptor = os.open(folder, os.O_PATH)  # keeps the address short in a deep folder
        try:
            self._socket.bind(f"/proc/self/fd/{descriptor}/{SOCKET_NAME}")
        finally:
            os.close(descriptor)
        self._socket.listen(1024)
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self) -> None:
        try:
            while True:
                connection, _ = self._socket.accept()
                threading.Thread(target=self._serve, args=(connection,), daemon=True).start()
        except OSError as error:
            if not self._is_closed:
                _log.debug("the socket accepts no more connections: %s", error)

    def _serve(self, connection: socket.socket) -> None:
        conversation = self._start_conversation()
        try:
            with connection, connection.makefile("rb") as lines:
                for line in lines:
                    if line.endswith(b"\n"):  # else its sender was killed while writing
                        connection.sendall(conversation.answer(line))
        except (OSError, ProtocolError) as error:
            _log.debug("a connection ended early: %s", error)
        finally:
            conversation.close()

    def close(self) -> None:
        self._is_closed = True
        try:
            self._socket.shutdown(socket.SHUT_RDWR)  # wakes the thread that accepts
        except OSError as error:
            _log.debug("cannot shut the socket down: %s", error)
        self._socket.close()
