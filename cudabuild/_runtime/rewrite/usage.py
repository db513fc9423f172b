"""A view notes where and when it is used, so that `cache prune` spares it."""

from __future__ import annotations

import os
import time
import zlib

USED_IN = "used-in"  # in a view: a link to each folder that it was used in, as young as that use
_DAY = 86400
# CMake's tests and the installers' builds: a link for each would only use up the user's inodes.
_NEW_EACH_TIME = ("/CMakeFiles/", "/pip-install-", "/pip-req-build-", "/pip-wheel-", "/builds-v0/")


def note_use(view: str) -> None:
    """Note the current folder. Most calls only look, since a view may lie on NFS."""
    try:
        folder = os.getcwd()
        for mark in _NEW_EACH_TIME:
            folder = folder.partition(mark)[0]
        if folder.endswith(".build-temp"):  # an editable install's
            folder = os.path.dirname(folder)
        link = f"{view}/{USED_IN}/{zlib.crc32(os.fsencode(folder)):08x}"
        if not os.path.islink(link):
            os.makedirs(os.path.dirname(link), exist_ok=True)
            os.symlink(folder, link)
        elif os.lstat(link).st_mtime < time.time() - _DAY:
            os.utime(link, follow_symlinks=False)
    except OSError:  # another shim was first; or the view is read-only, or a colleague's
        pass
