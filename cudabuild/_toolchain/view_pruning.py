"""Remove the views that nothing has used for months, and that no build folder names."""

from __future__ import annotations

import contextlib
import functools
import itertools
import logging
import os
import re
import shutil
import stat
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from .._runtime.rewrite.usage import USED_IN

_log = logging.getLogger(__name__)
UNUSED_DAYS = 90
_NAMES_A_VIEW = re.compile(rb"/views/([0-9a-f]{20})")
# Logs and histories name views too, and lie in the home, above every build folder, for years.
_TELLS_OF_THE_PAST = re.compile(r"(\.log|\.out|\.err|\.[oe]\d+|_history)$")
_TEXT_SAMPLE = 4096
_TEXT_SEARCHED = 8 << 20  # a build file names its compilers early, and data may lie beside it
_MOST_FILES = 20_000


def prune_views(views: Path) -> list[Path]:
    """Give those that were removed."""
    removed, named_in = [], functools.cache(_views_named_in)
    for view in sorted(views.glob("[0-9a-f]*")):
        try:
            # Asked twice: a build may have started while the folders were searched.
            if _is_idle(view) and not _is_named(view, named_in) and _is_idle(view):
                _remove(view)
                removed.append(view)
        except OSError as error:
            _log.debug("keeping %s: %s", view, error)
    return removed


def _is_idle(view: Path) -> bool:
    """Of a view that does not note its use, as those of release 0.1.0, that is never known."""
    if not (view / USED_IN).is_dir():
        return False
    return max(_times_of_use(view), default=0) < time.time() - UNUSED_DAYS * 86400


def _times_of_use(folder: Path) -> Iterator[float]:
    """A job may read a view's headers and libraries with no shim; only access times tell.

    So no link is followed here, as os.walk would do: that counts as an access.
    """
    for path in folder.iterdir():
        status = path.lstat()
        if stat.S_ISDIR(status.st_mode):
            yield from _times_of_use(path)
        elif folder.name != USED_IN:  # whose links we read ourselves
            yield status.st_atime
        yield status.st_mtime


def _is_named(view: Path, named_in: Callable[[Path], set[str]]) -> bool:
    """Look in each folder that it was used in, and above: a sub-make includes its settings."""
    used = [link.readlink() for link in (view / USED_IN).iterdir()]
    folders = {folder for start in used for folder in (start, *start.parents)}
    return any(view.name in named_in(folder) for folder in sorted(folders, reverse=True))


def _views_named_in(folder: Path) -> set[str]:
    """Search a folder's own text files: CMakeCache.txt, makefiles, config.status, scripts."""
    names: set[str] = set()
    # What this user may not read is no part of this user's builds.
    with contextlib.suppress(FileNotFoundError, NotADirectoryError, PermissionError):
        paths = list(itertools.islice(folder.iterdir(), _MOST_FILES))
        if len(paths) == _MOST_FILES:
            raise OSError(f"{folder} has too many files to search")
        for path in paths:
            with contextlib.suppress(FileNotFoundError, PermissionError):
                names.update(map(os.fsdecode, _NAMES_A_VIEW.findall(_text_of(path))))
    return names


def _text_of(path: Path) -> bytes:
    if _TELLS_OF_THE_PAST.search(path.name) or not path.is_file():
        return b""
    with path.open("rb") as file:
        start = file.read(_TEXT_SAMPLE)
        return b"" if b"\0" in start else start + file.read(_TEXT_SEARCHED)


def _remove(view: Path) -> None:
    """In one step, so that a build finds it whole or makes it anew."""
    hidden = view.with_name(f".{view.name}.{os.urandom(4).hex()}")
    view.rename(hidden)
    shutil.rmtree(view.parent.with_name("launchers") / view.name, ignore_errors=True)
    shutil.rmtree(hidden, ignore_errors=True)
