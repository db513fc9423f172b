"""Note which variables this Python process asks for, and who asks."""

from __future__ import annotations

import os
import sys
import threading

from . import journal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from types import FrameType
    from typing import Any

_ASK_FOR_OTHERS = ("os", "collections.abc", "_collections_abc", "posixpath", "pathlib", "getpass")
# These copy the environment, and search PATH, only to start programs. We follow those.
_STARTERS = (
    *("subprocess.", "shutil.", "platform.", "ctypes.util."),
    *("distutils.", "setuptools.", "torch.utils.cpp_extension."),
)
_RUNTIME = __name__.rsplit(".", 2)[0] + "."
path_readers: set[str] = set()  # the functions of libraries that have asked for PATH


def watch() -> None:
    """Watch from now on, until the process ends. `os.environb` is of the same class."""
    environment: Any = type(os.environ)
    path = os.environ.get(journal.VARIABLE) or os.environ.get(journal.VARIABLES_VARIABLE)
    if not path or hasattr(environment, "_cudabuild_watcher"):
        return
    watcher = environment._cudabuild_watcher = _Watcher(path)
    get, iterate, show = environment.__getitem__, environment.__iter__, environment.__repr__

    def watched_get(self: object, name: Any) -> Any:
        watcher.note_name(name, sys._getframe())
        return get(self, name)

    def watched_iterate(self: object) -> Iterator[Any]:
        return iter(watcher.note_listing(list(iterate(self)), sys._getframe()))

    def watched_show(self: object) -> Any:
        watcher.note_listing([], sys._getframe())
        return show(self)

    environment.__getitem__, environment.__iter__ = watched_get, watched_iterate
    environment.__repr__ = watched_show


def is_own_code(frame: FrameType, source: str) -> bool:
    """Is it the package's? setuptools runs setup.py as <string>, in the source's folder."""
    file = frame.f_code.co_filename
    return not file.startswith("<frozen") and os.path.abspath(file).startswith(source + "/")


def function_of(frame: FrameType) -> str:
    return f"{frame.f_globals.get('__name__')}.{frame.f_code.co_name}"


class _Watcher:
    def __init__(self, path: str) -> None:
        self._journal = path
        self._source = os.environ.get(journal.SOURCE_VARIABLE, os.getcwd())
        self._noted: set[tuple[str, str]] = set()
        self._listed: dict[int, list[Any]] = {}  # by thread, the names that it was last given

    def note_name(self, name: Any, frame: FrameType) -> None:
        if not isinstance(name, (str, bytes)):
            return
        # A copy asks for the very objects that it was given, and means none in particular.
        # Python has only one object for a text of one letter.
        if len(name) > 1 and any(
            name is one for one in self._listed.get(threading.get_ident(), ())
        ):
            return
        function, is_own = self._asker(frame)
        if function.startswith(_RUNTIME):
            return
        if is_own:
            self._note(journal.OWN_VARIABLES, os.fsdecode(name))
        elif os.fsdecode(name) != "PATH":
            self._note(journal.VARIABLES, os.fsdecode(name))
        elif not self._starts(function):
            path_readers.add(function)
            self._note(journal.PATH_READERS, function)

    def note_listing(self, names: list[Any], frame: FrameType) -> list[Any]:
        self._listed[threading.get_ident()] = names
        function, is_own = self._asker(frame)
        if is_own or not self._starts(function):
            self._note(journal.ALL_VARIABLES, function)
        return names

    def _asker(self, frame: FrameType) -> tuple[str, bool]:
        """Give the function that has asked, and whether it is the package's."""
        frame = frame.f_back or frame
        while frame.f_back and frame.f_globals.get("__name__") in _ASK_FOR_OTHERS:
            frame = frame.f_back
        try:
            is_own = is_own_code(frame, self._source)
        except OSError:  # the current folder is gone
            is_own = True
        return function_of(frame), is_own

    @staticmethod
    def _starts(function: str) -> bool:
        return function.startswith((*_STARTERS, _RUNTIME))

    def _note(self, kind: str, value: str) -> None:
        if (kind, value) not in self._noted:
            self._noted.add((kind, value))
            journal.note(self._journal, kind, [value])
