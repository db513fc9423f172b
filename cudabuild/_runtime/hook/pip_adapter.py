"""Inside pip's own process: take GPU extensions out of its build isolation and its wheel cache.

pip has one switch for all packages, so this wraps a few of its internal functions. They have been
stable from pip 21.2 to 26.3. For an ordinary package each wrapper only calls the original.
"""

from __future__ import annotations

import contextlib
import importlib
import os
import sys

from .. import protocol
from ..execute import client
from ..rewrite.changes import Change
from ..rewrite.inputs import read_settings

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any

_COMMANDS = [f"pip._internal.commands.{verb}" for verb in ("install", "wheel", "download")]
_HOOK_FOLDER = os.path.dirname(os.path.abspath(__file__))
_FIRST_TO_KEEP_CONSTRAINTS_FROM_BUILDS = (26, 2)
_FIRST_TO_CACHE_UNDER_NO_BINARY = (23, 1)


class PipWatcher:
    """An import finder that finds nothing: it waits until pip loads a command that builds."""

    def __init__(self, session: str) -> None:
        self._session = session

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name in _COMMANDS and self._session:
            session, self._session = self._session, ""
            if place := _find_function("cli.base_command", "Command.parse_args", ["args"]):
                _wrap(*place, _Adapter(session).parse_args)


def hide_hook() -> None:
    """Keep the hook out of the processes that this one starts."""
    os.environ.pop(protocol.HOOK_VARIABLE, None)
    rest = [entry for entry in os.environ.pop("PYTHONPATH", "").split(":") if entry != _HOOK_FOLDER]
    if any(rest):
        os.environ["PYTHONPATH"] = ":".join(rest)


@contextlib.contextmanager
def _hook_hidden() -> Iterator[None]:
    names = ("PYTHONPATH", protocol.HOOK_VARIABLE)
    saved = {name: os.environ[name] for name in names if name in os.environ}
    hide_hook()
    try:
        yield
    finally:
        os.environ.update(saved)


def _wrap(owner: object, name: str, wrapper: Callable[..., Any]) -> None:
    """Replace a function by `wrapper`, which gets the original as its first argument."""
    original = getattr(owner, name)
    setattr(owner, name, lambda *arguments, **named: wrapper(original, *arguments, **named))


def _find_function(module: str, path: str, parameters: list[str]) -> tuple[object, str] | None:
    """Give the owner and the name of a function of pip's, if it still takes these parameters."""
    import inspect

    holder, _, name = path.rpartition(".")
    try:
        owner: object = importlib.import_module(f"pip._internal.{module}")
        owner = getattr(owner, holder) if holder else owner
        present = inspect.signature(getattr(owner, name)).parameters
    except (ImportError, AttributeError, TypeError, ValueError):
        return None  # the parent is told, and logs it
    return (owner, name) if present.keys() >= set(parameters) else None


def _pip_version() -> tuple[int, ...]:
    import re

    return tuple(map(int, re.findall(r"\d+", sys.modules["pip"].__version__)[:2]))


def _build_constraint_files(options: Any, words: list[str]) -> list[str]:
    """Give the files that this pip would apply to an isolated build's requirements."""
    files = list(getattr(options, "build_constraints", None) or ())
    has_opted_out = "build-constraint" in getattr(options, "features_enabled", ()) and not files
    if _pip_version() < _FIRST_TO_KEEP_CONSTRAINTS_FROM_BUILDS and not has_opted_out:
        # The pip that it starts reads PIP_CONSTRAINT and pip.conf again, but not the command line.
        files += os.environ.get("PIP_CONSTRAINT", "").split()
        files += [f for f in options.constraints if not any(word.endswith(f) for word in words)]
    return list(dict.fromkeys(files))


def _packages_to_build_anew(options: Any) -> list[str]:
    names = set(getattr(options, "refresh_package", None) or ())
    if _pip_version() < _FIRST_TO_CACHE_UNDER_NO_BINARY:
        names |= options.format_control.no_binary
    return sorted(names)


class _Adapter:
    def __init__(self, session: str) -> None:
        self._parent = client.Parent(session)
        self._settings = os.environ.get(protocol.HOOK_VARIABLE, "")
        self._kinds: dict[str, protocol.SourceKind] = {}  # by folder

    def parse_args(self, original: Callable[..., Any], command: object, words: list[str]) -> Any:
        options, operands = original(command, words)
        places = self._find_places()
        isolates = getattr(options, "build_isolation", True)
        started = protocol.PipStarted(
            can_adapt=bool(places),
            isolates=isolates,
            uses_cache=bool(options.cache_dir),
            built_anew=_packages_to_build_anew(options),
            constraint_files=_build_constraint_files(options, words) if isolates else [],
        )
        answer = self._parent.request(started)
        if not isinstance(answer, protocol.PipInstructions):
            return options, operands
        if answer.adapt:
            for wrapper, (owner, name) in places.items():
                _wrap(owner, name, wrapper)
            for module in ("commands.install", "commands.wheel"):
                is_in_use = f"pip._internal.{module}" in sys.modules
                if is_in_use and (place := _find_function(module, "build", ["requirements"])):
                    _wrap(*place, self._build)
        elif answer.leave_all_to_hook:
            options.build_isolation, options.check_build_deps = False, False
            options.build_constraints, options.cache_dir = [], False
        return options, operands

    def _find_places(self) -> dict[Callable[..., Any], tuple[object, str]]:
        """Give the function of pip's that each wrapper is for; none, if any is missing."""
        prepare = "SourceDistribution.prepare_distribution_metadata"
        wrappers: dict[Callable[..., Any], tuple[str, str, list[str]]] = {
            self._prepare: ("distributions.sdist", prepare, ["build_isolation"]),
            self._look_up: ("cache", "WheelCache.get_cache_entry", ["link"]),
            self._choose_cache: ("wheel_builder", "_get_cache_dir", ["req", "wheel_cache"]),
            self._call: ("utils.subprocess", "call_subprocess", ["cwd", "extra_environ"]),
        }
        found = {
            wrapper: place for wrapper, at in wrappers.items() if (place := _find_function(*at))
        }
        return found if len(found) == len(wrappers) else {}

    def _prepare(self, original: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
        """pip has unpacked a source package, and is about to make its build environment."""
        import inspect

        call = inspect.signature(original).bind(*arguments, **named)
        requirement, mode = arguments[0].req, call.arguments["build_isolation"]
        folder = os.path.realpath(requirement.unpacked_source_directory)
        question = protocol.ExamineSource(folder=folder, name=requirement.name or "")
        kind = self._parent.request(question)
        if not isinstance(kind, protocol.SourceKind):
            cause = kind.cause if isinstance(kind, protocol.Refusal) else "the build was stopped"
            sys.exit(f"cudabuild: {cause}")
        self._kinds[folder] = kind
        if (kind.is_ours or kind.unisolate) and getattr(requirement, "use_pep517", True) is None:
            requirement.use_pep517 = True  # a legacy build would go round the hook
        if not mode or mode == "off":
            return original(*arguments, **named)
        if not kind.unisolate:
            with _hook_hidden():  # from the pip that installs the build requirements
                return original(*arguments, **named)
        call.arguments["build_isolation"] = "off" if isinstance(mode, str) else False
        if "check_build_deps" in call.arguments:  # the hook supplies them, out of pip's sight
            call.arguments["check_build_deps"] = False
        return original(*call.args, **call.kwargs)

    def _call(self, original: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
        """pip's isolation replaces PYTHONPATH. Put the hook back, but only for a GPU package."""
        kind = self._kinds.get(os.path.realpath(named["cwd"])) if named.get("cwd") else None
        if kind and kind.needs_hook and named.get("extra_environ"):
            entries = [_HOOK_FOLDER, *filter(None, os.environ.get("PYTHONPATH", "").split(":"))]
            named["extra_environ"] = {
                **named["extra_environ"],
                "PYTHONPATH": ":".join(dict.fromkeys(entries)),
                protocol.HOOK_VARIABLE: self._settings,
            }
        elif kind and _HOOK_FOLDER not in os.environ.get("PYTHONPATH", ""):
            with _hook_hidden():
                return original(*arguments, **named)
        return original(*arguments, **named)

    def _build(
        self, original: Callable[..., Any], requirements: Any, *arguments: Any, **named: Any
    ) -> Any:
        from . import pip_wheels

        at_once, requirements = (
            read_settings(os.environ).get("packages_at_once", 1),
            [*requirements],
        )
        ours = {folder for folder, kind in self._kinds.items() if kind.is_ours and kind.needs_hook}
        together = pip_wheels.choose_together(requirements, ours) if at_once > 1 else []
        if len(together) < 2:
            return original(requirements, *arguments, **named)
        change = Change(kind="built-together", subject=", ".join(r.name for r in together))
        self._parent.request(protocol.Rewritten(changes=[change], uses_nvcc=False))
        return pip_wheels.build_together(
            lambda some: original(some, *arguments, **named), requirements, together, at_once
        )

    def _is_ordinary(self, wheel: str, archive: str = "") -> bool:
        answer = self._parent.request(protocol.ExamineWheel(wheel=wheel, archive=archive))
        return isinstance(answer, protocol.WheelKind) and answer.is_ordinary

    def _look_up(self, original: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
        entry = original(*arguments, **named)
        if entry is None or not entry.persistent:
            return entry
        link = named.get("link") or arguments[1]
        archive = link.file_path if link.is_file else ""
        return entry if self._is_ordinary(entry.link.file_path, archive) else None

    def _choose_cache(self, original: Callable[..., Any], req: Any, wheel_cache: Any) -> Any:
        """Give the folder into which pip builds a wheel."""
        import atexit

        kind = self._kinds.get(os.path.realpath(req.unpacked_source_directory))
        if kind and kind.is_ours:
            return wheel_cache.get_ephem_path_for_link(req.link)
        folder = original(req, wheel_cache)
        atexit.register(self._remove_gpu_wheel, req, folder)
        return folder

    def _remove_gpu_wheel(self, requirement: Any, folder: str) -> None:
        """Of a package without torch or a recipe, only the wheel tells whether it is for a GPU."""
        wheel = requirement.local_file_path or ""
        is_stored = os.path.dirname(wheel) == folder and os.path.isfile(wheel)
        if is_stored and not self._is_ordinary(wheel):
            os.unlink(wheel)
