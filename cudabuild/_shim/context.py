"""What a shim knows: its view's file, this build's settings, and the line to the parent."""

from __future__ import annotations

import json
import os

TYPE_CHECKING = False  # importing typing would cost every compiler call several milliseconds
if TYPE_CHECKING:
    from typing import Any

    Json = dict[str, Any]

BUILD_VARIABLE = "CUDABUILD_SHIM"
INSIDE_VARIABLE = "CUDABUILD_SHIM_INSIDE"
FORMAT = 1


class Context:
    def __init__(self, view_dir: str) -> None:
        self.view_dir = view_dir
        with open(os.path.join(view_dir, "view.json"), encoding="utf-8") as file:
            self.view: Json = json.load(file)
        self.build = _build_settings()

    def connect(self) -> Channel | None:
        """Reach the cudabuild process that runs this build, if there is one."""
        if not self.build.get("session"):
            return None
        try:
            return Channel(self.build["session"])
        except OSError:
            return None

    def tell(self, **message: object) -> bool:
        channel = self.connect()
        if channel is None:
            return False
        channel.ask(op="note", **message)
        channel.close()
        return True


def _build_settings() -> Json:
    try:
        settings: Json = json.loads(os.environ.get(BUILD_VARIABLE, ""))
        return settings if settings["format"] == FORMAT else {}
    except (ValueError, KeyError, TypeError):
        return {}


class Channel:
    """JSON lines over the session's Unix socket. Closing it gives back whatever was granted."""

    def __init__(self, session_dir: str) -> None:
        import _socket

        self._socket = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM)
        # A socket's path may be 108 bytes at most; a descriptor's path is always short.
        folder = os.open(session_dir, os.O_PATH)
        try:
            self._socket.connect(f"/proc/self/fd/{folder}/socket")
        finally:
            os.close(folder)

    def ask(self, **message: object) -> Json:
        """Send one message and wait for the answer, which is empty if the parent is gone."""
        try:
            self._socket.sendall(json.dumps(message).encode() + b"\n")
            with open(self._socket.fileno(), "rb", closefd=False) as stream:
                answer: Json = json.loads(stream.readline())
        except (OSError, ValueError):
            return {}
        return answer

    def close(self) -> None:
        self._socket.close()
