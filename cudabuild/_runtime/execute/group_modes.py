"""In a group's cache, whatever one member makes is for all, whatever that member's umask."""

from __future__ import annotations

import os
import stat

_OF_A_GROUP = stat.S_ISGID | stat.S_IRWXG


def is_for_group(mode: int) -> bool:
    return mode & _OF_A_GROUP == _OF_A_GROUP


class Modes:
    """Gives new files and folders the mode of `top`, if that folder is a group's."""

    def __init__(self, top: str) -> None:
        self._top = top

    def make_folder(self, path: str) -> None:
        """Make it, and those between it and the top. Raises OSError."""
        os.makedirs(path, exist_ok=True)
        mode = self._mode()
        while mode and path.startswith(self._top + "/"):
            _set_mode(path, mode)
            path = os.path.dirname(path)

    def share(self, file: str) -> None:
        if mode := self._mode():
            _set_mode(file, mode & 0o666)

    def _mode(self) -> int:
        mode = os.stat(self._top).st_mode
        return stat.S_IMODE(mode) & ~stat.S_ISVTX if is_for_group(mode) else 0


def _set_mode(path: str, mode: int) -> None:
    status = os.stat(path)
    if status.st_uid == os.geteuid() and stat.S_IMODE(status.st_mode) != mode:
        os.chmod(path, mode)
