"""A copy of each ledger line in its file's extended attributes, where the file system has them.

It outlives a purge of the state folder, and goes along when a build folder is moved.
"""

from __future__ import annotations

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

_NAME = "user.cudabuild.v1"
_ON_FOLDER = b"holds notes"


def attach(path: str, note: bytes) -> None:
    if _read(path) == note:
        return
    try:
        os.setxattr(path, _NAME, note)
    except OSError:  # not supported here, or too long: the ledger still has it
        return


def mark_folder(folder: str) -> None:
    attach(folder, _ON_FOLDER)


def find_below(folder: str) -> Iterator[tuple[str, bytes]]:
    """Yield each file with a note, if the folder is marked. The mark is used up."""
    if _read(folder) != _ON_FOLDER:
        return
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".git")]
        for path in (os.path.join(parent, name) for name in names):
            if note := _read(path):
                yield path, note
    attach(folder, b"")


def _read(path: str) -> bytes:
    try:
        return os.getxattr(path, _NAME, follow_symlinks=False)
    except OSError:  # it has none
        return b""
