"""Show the parent a build_ext's compiles before their turn, so that it can run them side by side.

The build itself runs as it would, in its own order and with its own commands, and each shim finds
its object made. So a package's own build_ext class, two extensions that share an object's name, and
a failure all behave as in the plain build.
"""

from __future__ import annotations

import functools
import os
import sys
import threading

from .. import protocol
from ..execute.client import Parent
from ..execute.process import process_identity
from ..rewrite.inputs import read_settings
from . import effects
from .imports import after_import

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from .rehearsal import Rehearsal

_COMMANDS = ("build_ext", "build_clib")
_MOST_WRONG_TURNS = 2  # each wastes the compiles that were under way
_SUCCEEDS = ["/bin/sh", "-c", ":"]


@functools.lru_cache  # once in a process
def start() -> None:
    settings = read_settings(os.environ)
    if settings.get("side_by_side") and settings.get("session") and settings.get("jobs", 1) > 1:
        after_import("setuptools.dist", _Lookout(settings["session"]).watch)


class _Lookout:
    def __init__(self, session: str) -> None:
        self._session = session
        self._parent: Parent | None = None  # while one of the commands runs
        self._process = 0
        self._is_listening = False
        self._has_foreseen = False
        self._calls_to_come = 0
        self._wrong_turns = 0  # how often the build has not done what its rehearsal did
        self._rehearsal: Rehearsal | None = None  # in the fork
        self._busy: set[int] = set()  # the threads that are in here, and have no side effects
        self._lock = threading.RLock()

    def watch(self, module: Any) -> None:
        run_command = module.Distribution.run_command

        @functools.wraps(run_command)
        def run_watched(distribution: Any, command: str) -> Any:
            if command not in _COMMANDS or self._parent:
                return run_command(distribution, command)
            self._begin()
            try:
                return run_command(distribution, command)
            finally:
                if self._rehearsal:
                    self._rehearsal.end(f"{command} has ended")
                self._withdraw()
                self._parent = None

        module.Distribution.run_command = run_watched

    def _begin(self) -> None:
        import subprocess

        self._parent, self._process = Parent(self._session), os.getpid()
        if self._is_listening:
            return
        self._is_listening = True
        sys.addaudithook(self._hear)
        start_program: Callable[..., None] = subprocess.Popen.__init__

        @functools.wraps(start_program)
        def start_watched(popen: Any, args: Any, *more: Any, **options: Any) -> None:
            if not self._is_active():
                return start_program(popen, args, *more, **options)
            self._busy.add(threading.get_ident())
            try:
                is_real = self._before_program(
                    effects.words_of(not more and args, options), options
                )
                return start_program(popen, args if is_real else _SUCCEEDS, *more, **options)
            finally:
                self._busy.discard(threading.get_ident())

        subprocess.Popen.__init__ = start_watched  # type: ignore[method-assign,assignment]

    def _is_active(self) -> bool:
        is_own_process = self._rehearsal is not None or os.getpid() == self._process
        return bool(self._parent) and is_own_process and threading.get_ident() not in self._busy

    def _hear(self, event: str, arguments: tuple[Any, ...]) -> None:
        if not ((self._has_foreseen or self._rehearsal) and self._is_active()):
            return
        self._busy.add(threading.get_ident())
        try:
            if self._rehearsal:
                self._rehearsal.hear(event, arguments)
            elif effects.is_side_effect(event, arguments, spares_ninja_file=True):
                self._withdraw()
        finally:
            self._busy.discard(threading.get_ident())

    def _before_program(self, words: list[str], options: dict[str, Any]) -> bool:
        """Return whether the program is really to run."""
        if effects.is_query(words):
            return True
        call = effects.as_call(words, options)
        if self._rehearsal is None:
            if call is None:
                self._withdraw()
            elif not call.is_link and not self._was_foreseen(call):
                self._look_ahead()
        if self._rehearsal is None:  # which in a new fork it no longer is
            return True
        if call is None:
            self._rehearsal.end(f"it runs {words[0] if words else 'a program'}")
        self._rehearsal.add(call)
        return False

    def _was_foreseen(self, call: protocol.Call) -> bool:
        answer = self._has_foreseen and self._request(protocol.CallStarts(call=call))
        if not (isinstance(answer, protocol.CallKnown) and answer.was_foreseen):
            return False
        self._calls_to_come -= 1
        return True

    def _look_ahead(self) -> None:
        from . import rehearsal

        self._withdraw()
        if self._wrong_turns >= _MOST_WRONG_TURNS:
            return
        try:
            obstacle = rehearsal.find_obstacle()
            found = ([], obstacle) if obstacle else rehearsal.fork()
        except OSError as error:
            found = [], f"it cannot fork: {error}"
        if isinstance(found, rehearsal.Rehearsal):
            self._rehearsal = found
            return
        calls, end = found
        self._request(protocol.Fault(text=f"{len(calls)} calls of the build are foreseen; {end}"))
        self._show(calls)

    def _withdraw(self) -> None:
        if self._has_foreseen:
            self._wrong_turns += self._calls_to_come > 0
            self._show([])

    def _show(self, calls: list[protocol.Call]) -> None:
        self._has_foreseen = bool(calls)
        self._calls_to_come = sum(not call.is_link for call in calls[1:])
        process = process_identity(os.getpid())
        self._request(protocol.Foreseen(calls=calls, process=process))

    def _request(self, message: protocol.CallStarts | protocol.Foreseen | protocol.Fault) -> object:
        with self._lock:
            return self._parent and self._parent.request(message)
