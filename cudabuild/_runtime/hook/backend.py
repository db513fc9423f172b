"""Stand in for the build back end (PEP 517), in the process where pip or uv calls it.

The back end of an ordinary package is left alone. For a GPU package, the proxy asks cudabuild what
it gets: its variables, its build requirements, or a wheel that was built before. Any other process
only applies the search path that its parent was given.
"""

from __future__ import annotations

import importlib
import os
import sys

from .. import protocol
from ..execute import client
from ..reads import journal, variables
from . import absent_gpu, pip_adapter, side_by_side

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from typing import Any, TypeVar

    from ..rewrite.record import Record

    Answer = TypeVar("Answer", bound=Record)

_HOOKS = ("build_", "prepare_metadata_for_", "get_requires_for_")


def start(settings: protocol.HookSettings, words: list[str]) -> None:
    """`words`: the command line of this process."""
    if not settings.session:
        if settings.python == sys.prefix:
            _apply_search_path(settings)
    elif backend := _backend_being_called(words):
        entry = protocol.EnterBackend(environ=dict(os.environ), search_path=sys.path)
        role = _request(settings.session, os.getcwd(), entry, protocol.BackendRole)
        if role.is_proxied:
            _BackendProxy(backend, settings.session, role.config)
        elif role.hides_hook:
            pip_adapter.hide_hook()
    else:
        sys.meta_path.insert(0, pip_adapter.PipWatcher(settings.session))


def _request(
    session: str, folder: str, message: protocol.HookMessage, expected: type[Answer]
) -> Answer:
    answer = client.Parent(session).request(message.replace(folder=folder))
    if not isinstance(answer, expected):
        cause = answer.cause if isinstance(answer, protocol.Refusal) else "the build was stopped"
        print(f"cudabuild: {cause}", file=sys.stderr, flush=True)
        os._exit(1)  # an exception in sitecustomize would not end the process
    return answer


def read_settings() -> protocol.HookSettings:
    settings = protocol.decode(os.fsencode(os.environ[protocol.HOOK_VARIABLE]))
    assert isinstance(settings, protocol.HookSettings)
    return settings


def _apply_search_path(settings: protocol.HookSettings) -> None:
    import site

    if settings.isolate and settings.overlay not in sys.path:
        library = os.path.dirname(os.__file__)
        sys.path[:] = [
            entry
            for entry in sys.path
            if "-packages" not in entry[len(library) :]
            and (entry.startswith(library) or entry.endswith((".zip", "lib-dynload")) or not entry)
        ]
    if settings.overlay:
        if settings.overlay not in sys.path:
            sys.path.insert(0, settings.overlay)
        site.addsitedir(settings.overlay)


class _BackendProxy(type(sys)):  # type: ignore[misc]
    """Stands in for the back end's module, and for each package above it."""

    def __init__(self, backend: str, session: str, config: Mapping[str, str]) -> None:
        super().__init__("backend")
        self._backend = backend
        self._session = session
        self._added_config = config
        self._real: Any = None
        self.__path__: list[str] = []
        # pyproject_hooks before 1.1 checks that the back end's file lies in its backend-path.
        folders = os.environ.get("_PYPROJECT_HOOKS_BACKEND_PATH") or os.environ.get(
            "PEP517_BACKEND_PATH", ""
        )
        self.__file__ = os.path.join(folders.partition(os.pathsep)[0], "backend.py")
        self._source_folder = os.getcwd()
        parts = backend.partition(":")[0].split(".")
        self._names = [".".join(parts[: count + 1]) for count in range(len(parts))]
        sys.modules.update(dict.fromkeys(self._names, self))

    def _request(self, message: protocol.HookMessage, expected: type[Answer]) -> Answer:
        return _request(self._session, self._source_folder, message, expected)

    def __getattr__(self, name: str) -> Any:
        if name in self._backend.replace(":", ".").split("."):
            return self
        if not name.startswith(_HOOKS):
            raise AttributeError(name)
        if not self._request(protocol.CanAnswer(hook=name), protocol.CanAnswerReply).value:
            # This raises for an optional hook that is absent, as the installer must learn.
            getattr(self._load_backend(name), name)
        return self._hook(name)

    def _load_backend(self, hook: str) -> Any:
        if self._real is None:
            prepared = self._request(protocol.PrepareBuild(hook=hook), protocol.BuildPrepared)
            os.environ.update(prepared.variables)
            for name in self._names:
                del sys.modules[name]
            _apply_search_path(read_settings())
            sys.path[:0] = prepared.backend_path
            variables.watch()
            if journal.VARIABLE in os.environ:
                from ..reads.python import watch

                watch()
            if absent_gpu.VARIABLE in os.environ:
                absent_gpu.start()
            side_by_side.start()
            module, _, attributes = self._backend.partition(":")
            self._real = importlib.import_module(module)
            for attribute in filter(None, attributes.split(".")):
                self._real = getattr(self._real, attribute)
        return self._real

    def _hook(self, name: str) -> Callable[..., Any]:
        def call(*arguments: Any, **keywords: Any) -> Any:
            if name.startswith("get_requires"):
                return getattr(self._load_backend(name), name)(*arguments, **keywords)
            given = arguments[1] if arguments[1:] else keywords.pop("config_settings", None)
            config = {**self._added_config, **(given or {})}
            into = os.path.abspath(arguments[0])
            question = protocol.AnswerHook(hook=name, into=into, config=config)
            if answer := self._request(question, protocol.HookResult).name:
                return answer
            if self._real is not None:  # these config settings may have brought more requirements
                _apply_search_path(read_settings())
                importlib.invalidate_caches()
            backend = self._load_backend(name)
            if not hasattr(backend, name):  # we promised metadata, and only a build can give it
                self._hook("build_wheel")(into, config)
                return self._request(question, protocol.HookResult).name
            made = getattr(backend, name)(arguments[0], config or given, *arguments[2:], **keywords)
            if name in ("build_wheel", "build_editable"):
                self._report_wheel(os.path.join(into, made), config)
            return made

        return call

    def _report_wheel(self, wheel: str, config: dict[str, Any]) -> None:
        built = protocol.WheelBuilt(wheel=wheel, config=config)
        self._request(built, protocol.Acknowledged)


def _backend_being_called(words: list[str]) -> str | None:
    if sys.argv[0].endswith("_in_process.py"):  # pip and build, through pyproject_hooks
        environ = os.environ
        return environ.get("_PYPROJECT_HOOKS_BUILD_BACKEND") or environ.get("PEP517_BUILD_BACKEND")
    if sys.argv[0] == "-c" and " as backend" in words[-1]:  # uv's build_frontend
        import re

        named = re.search(r"^(?:from (\S+) )?import (\S+) as backend$", words[-1], re.MULTILINE)
        return ":".join(filter(None, named.groups())) if named else None
    return None
