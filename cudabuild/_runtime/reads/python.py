"""Note what this Python process reads.

An audit hook (PEP 578) tells of files, programs and sockets. Python raises no event for a module
that is not found, or for `os.stat`, so those are watched by standing in their way.
"""

from __future__ import annotations

import os
import re
import sys
import threading
from functools import partial

from . import journal, unwatched, variables
from .programs import Launch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import FrameType
    from typing import Any

# They list and read all of site-packages to find one thing, which is noted by its name.
_FINDERS = ("importlib", "_frozen_importlib", "zipimport", "pkg_resources", "site")
_ASK_FOR_OTHERS = ("os", "posixpath", "genericpath", "pathlib")
_TELL_SIZE = ("stat", "getsize", "getmtime")
# By module and function, the local variable that lists the folders. If a later release names it
# otherwise, each file that it tests counts by itself.
_SEARCH_PATH = {("shutil", "which"): "path", ("spawn", "find_executable"): "paths"}
_STARTS_A_PROGRAM = ("os.system", "os.exec", "os.spawn", "os.posix_spawn")
_EVENTS = {
    *"open os.listdir os.scandir os.mkdir os.rename import ctypes.dlopen socket.connect".split(),
    *"subprocess.Popen exec os.link os.symlink sqlite3.connect ctypes.dlsym".split(),
    *_STARTS_A_PROGRAM,
}


def watch() -> None:
    """Watch from now on, until the process ends."""
    if not any(isinstance(finder, _Watcher) for finder in sys.meta_path):
        _Watcher(os.environ[journal.VARIABLE]).start()


def stop() -> None:
    """In a fork that is no part of the build."""
    for finder in sys.meta_path:
        if isinstance(finder, _Watcher):
            finder.ignore_this_thread()


class _Watcher:
    def __init__(self, path: str) -> None:
        self._journal = path
        self._source = os.environ.get(journal.SOURCE_VARIABLE, os.getcwd())
        self._noted: set[tuple[str, str]] = set()
        self._busy: set[int] = set()  # the threads that are in here, and must not note themselves

    def start(self) -> None:
        variables.watch()
        sys.addaudithook(self._hear)
        sys.meta_path.insert(0, self)
        for name in ("stat", "access", "readlink", "open"):
            real = getattr(os, name)
            watched = _WatchedFunction(real, partial(self._guard, self._note_call, name))
            for able in (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks):
                if real in able:
                    able.add(watched)
            setattr(os, name, watched)

    def ignore_this_thread(self) -> None:
        self._busy.add(threading.get_ident())

    def _guard(self, action: Callable[..., None], *arguments: Any) -> None:
        """No fault of ours may reach the build: it only keeps the wheel out of the cache."""
        thread = threading.get_ident()
        if thread in self._busy:
            return
        self._busy.add(thread)
        try:
            action(*arguments)
        except Exception as error:
            self._note(journal.UNSEEN, f"watching it failed: {error!r}")
        finally:
            self._busy.discard(thread)

    def _note(self, kind: str, value: str) -> None:
        if (kind, value) not in self._noted:
            self._noted.add((kind, value))
            journal.note(self._journal, kind, [value])

    def _note_path(self, path: Any, kind: str) -> None:
        if not isinstance(path, int):  # a descriptor was noted when it was opened
            self._note(kind, os.path.join(os.getcwd(), os.fsdecode(path or ".")))

    # As a finder of modules and distributions, which finds none.

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if path is None:
            self._guard(self._note, journal.MODULES, name)

    def find_distributions(self, context: Any = None) -> list[Any]:
        if name := getattr(context, "name", None):
            self._guard(self._note, journal.PACKAGES, name)
        else:
            self._guard(self._note_all_packages, sys._getframe(1))
        return []

    def _note_all_packages(self, frame: FrameType) -> None:
        """setuptools goes through them too, for its plug-ins, which are an input of every wheel."""
        while frame.f_back and _is_finder(frame):
            frame = frame.f_back
        if variables.is_own_code(frame, self._source):
            self._note(journal.ALL_PACKAGES, variables.function_of(frame))

    def invalidate_caches(self) -> None:
        pass

    def _hear(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in _EVENTS:
            self._guard(self._note_event, event, arguments)

    def _note_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        first = arguments[0]
        if event == "open":
            self._note_open(first, flags=arguments[2])
        elif event in ("os.listdir", "os.scandir"):
            if not _is_finder(sys._getframe(3)):
                self._note_path(first, journal.FOLDERS)
        elif event == "os.mkdir" and not os.path.exists(first):
            self._note_path(first, journal.MADE)
        elif event == "os.rename":
            self._note_path(first, journal.FILES)
            self._note_path(arguments[1], journal.MADE)
        elif event == "os.link":
            self._note_path(first, journal.FILES)
        elif event == "os.symlink":
            link = os.path.abspath(os.fsdecode(arguments[1]))
            target = os.path.join(os.path.dirname(link), os.fsdecode(first))
            self._note(journal.MADE_LINKS, f"{link}\0{target}")
        elif event in ("exec", "sqlite3.connect", "ctypes.dlsym"):
            for kind, value in unwatched.reads_of(event, arguments, self._source):
                self._note(kind, value)
        elif event == "import" and arguments[1]:  # a compiled module
            self._note_path(arguments[1], journal.FILES)
        elif event == "ctypes.dlopen" and "/" in str(first):
            self._note_path(first, journal.FILES)
        elif event == "ctypes.dlopen" and first:
            self._note(journal.LIBRARIES, os.fsdecode(first))
        elif event == "socket.connect" and isinstance(arguments[1], tuple):
            self._note(journal.UNSEEN, "it used the network")
        elif event == "subprocess.Popen":
            self._note_program(*arguments)
        elif event == "os.system":
            self._note_program("sh", ["sh", "-c", first], None, None)
        elif event in _STARTS_A_PROGRAM and _module_of(sys._getframe(3)) != "subprocess":
            self._note(journal.UNSEEN, f"it called {event}")

    def _note_open(self, path: Any, flags: int) -> None:
        if isinstance(path, int):
            return
        if re.fullmatch(r"/proc/[^/]+/environ", os.fsdecode(path)):
            self._note(journal.ALL_VARIABLES, "/proc")
        is_new = flags & os.O_TRUNC or (flags & os.O_CREAT and not os.path.exists(path))
        if is_new:
            self._note_path(path, journal.MADE)
        elif flags & os.O_ACCMODE != os.O_WRONLY:
            self._note_path(path, journal.FILES)

    def _note_program(self, program: Any, words: Any, cwd: Any, environ: Any) -> None:
        given = os.environ if environ is None else environ
        decoded = {os.fsdecode(name): os.fsdecode(value) for name, value in given.items()}
        folder = os.path.abspath(os.fsdecode(cwd or "."))
        argv = [os.fsdecode(word) for word in (program, *words[1:])]
        Launch(self._journal, self._source, folder, decoded).note(argv)

    def _note_call(self, function: str, path: Any, folder: int | None) -> None:
        """`folder`: the descriptor at which `path` starts. The event of an `open` leaves it out."""
        if folder is not None:
            path = os.path.join(os.readlink(f"/proc/self/fd/{folder}"), os.fsdecode(path))
        if function == "open":
            if folder is not None:
                self._note_path(path, journal.FILES)
            return
        frame, entry = sys._getframe(3), function
        while frame.f_back and _module_of(frame).partition(".")[0] in _ASK_FOR_OTHERS:
            frame, entry = frame.f_back, frame.f_code.co_name
        is_own = variables.is_own_code(frame, self._source)
        if folders := _searched_by(frame) or self._searched_by_hand(frame, path):
            folders = [os.path.join(os.getcwd(), os.fsdecode(folder)) for folder in folders]
            journal.note_lookup(self._journal, os.path.basename(os.fsdecode(path)), folders)
        elif _is_finder(frame):
            return
        elif function != "readlink":
            self._note_path(
                path, journal.FILES if is_own and entry in _TELL_SIZE else journal.PATHS
            )
        elif is_own:  # others resolve the venv's own links, which differ to no effect
            self._note_path(path, journal.LINKS)

    def _searched_by_hand(self, frame: FrameType, path: Any) -> list[str]:
        """Give PATH's folders, if a library's function has asked for them and now tries one."""
        function = variables.function_of(frame)
        if function not in variables.path_readers or isinstance(path, int):
            return []
        folders = os.get_exec_path()
        if os.path.dirname(os.fsdecode(path)) not in (folder.rstrip("/") for folder in folders):
            return []
        self._note(journal.PATH_SEARCHERS, function)
        return folders


class _WatchedFunction:
    """No plain function, which would become a method where pathlib (before 3.11) keeps it."""

    def __init__(self, real: Callable[..., Any], note: Callable[[Any, int | None], None]) -> None:
        self._real = real
        self._note = note
        self.__name__ = real.__name__

    def __call__(self, path: Any, *arguments: Any, **keywords: Any) -> Any:
        self._note(path, keywords.get("dir_fd"))
        return self._real(path, *arguments, **keywords)


def _is_finder(frame: FrameType) -> bool:
    module = _module_of(frame)
    return module.partition(".")[0] in _FINDERS or "importlib_metadata" in module


def _searched_by(frame: FrameType) -> list[str]:
    """Give the folders in which this is looking for a program, if that is what it does."""
    if frame.f_code.co_name == "_access_check" and frame.f_back:  # a helper of shutil.which
        frame = frame.f_back
    module, function = _module_of(frame).rpartition(".")[2], frame.f_code.co_name
    name = _SEARCH_PATH.get((module, function))
    folders = name and frame.f_locals.get(name)
    return folders if isinstance(folders, list) else []


def _module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))
