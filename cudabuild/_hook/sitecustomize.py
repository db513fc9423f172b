"""Runs in the target's Python, which finds this folder on PYTHONPATH during an install.

In the process where pip or uv calls a build back end (PEP 517), it puts a proxy in the back end's
place. The proxy asks cudabuild what this source package gets: its variables, its build
requirements, isolation or the installed torch, or a wheel that was built before. In any other
process it only applies the search path that its parent was given.

It may meet any Python from 3.8 on, and uses the standard library only.
"""

from __future__ import annotations

import importlib
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    Json = dict[str, Any]

VARIABLE = "CUDABUILD_HOOK"
_HERE = os.path.dirname(os.path.abspath(__file__))
_HOOKS = ("build_", "prepare_metadata_for_", "get_requires_for_")


def _settings() -> Json:
    import json

    settings: Json = json.loads(os.environ[VARIABLE])
    return settings


def _ask(session: str, **message: object) -> Json:
    import json
    import socket

    folder = os.open(session, os.O_RDONLY)
    with socket.socket(socket.AF_UNIX) as line:
        line.connect(f"/proc/self/fd/{folder}/socket")
        os.close(folder)
        line.sendall(json.dumps({**message, "folder": os.getcwd()}).encode() + b"\n")
        with line.makefile("rb") as stream:
            answer: Json = json.loads(stream.readline() or '{"error": "the build was stopped"}')
    if "error" in answer:
        sys.exit("cudabuild: " + answer["error"])
    return answer


def _apply_search_path(settings: Json) -> None:
    import site

    if settings.get("isolate"):
        library = os.path.dirname(os.__file__)
        sys.path[:] = [
            entry
            for entry in sys.path
            if "-packages" not in entry[len(library) :]
            and (entry.startswith(library) or entry.endswith((".zip", "lib-dynload")) or not entry)
        ]
    if settings.get("overlay"):
        rest = sys.path[:]
        del sys.path[:]
        sys.path += [settings["overlay"], *rest]
        site.addsitedir(settings["overlay"])


class _Proxy(type(sys)):  # type: ignore[misc]
    """Stands in for the back end's module, and for each package above it."""

    def __init__(self, backend: str, session: str) -> None:
        super().__init__("backend")
        self._backend = backend
        self._ask: Callable[..., Json] = lambda **message: _ask(session, **message)
        self._real: Any = None
        self.__path__: list[str] = []
        folders = os.environ.get("_PYPROJECT_HOOKS_BACKEND_PATH") or os.environ.get(
            "PEP517_BACKEND_PATH", ""
        )
        self.__file__ = os.path.join(folders.partition(os.pathsep)[0], "backend.py")
        parts = backend.partition(":")[0].split(".")
        self._names = [".".join(parts[: count + 1]) for count in range(len(parts))]
        sys.modules.update(dict.fromkeys(self._names, self))

    def __getattr__(self, name: str) -> Any:
        if name in self._backend.replace(":", ".").split("."):
            return self
        if not name.startswith(_HOOKS):
            raise AttributeError(name)
        if not self._ask(op="look", hook=name)["may_answer"]:
            getattr(
                self._load(name), name
            )  # the installer must learn that an optional one is absent
        return self._hook(name)

    def _load(self, hook: str) -> Any:
        if self._real is None:
            answer = self._ask(op="prepare", hook=hook)
            os.environ.update(answer["variables"])
            for name in self._names:
                del sys.modules[name]
            _apply_search_path(_settings())
            sys.path[:0] = answer["backend_path"]
            module, _, attributes = self._backend.partition(":")
            self._real = importlib.import_module(module)
            for attribute in filter(None, attributes.split(".")):
                self._real = getattr(self._real, attribute)
        return self._real

    def _hook(self, name: str) -> Callable[..., Any]:
        def call(*arguments: Any, **keywords: Any) -> Any:
            if name.startswith("get_requires") or name == "build_sdist":
                return getattr(self._load(name), name)(*arguments, **keywords)
            into = os.path.abspath(arguments[0])
            config = arguments[1] if arguments[1:] else keywords.get("config_settings")
            answer = self._ask(op="answer", hook=name, into=into, config=config or {})
            if answer.get("name"):
                return answer["name"]
            real = self._load(name)
            if not hasattr(real, name):  # we promised metadata, and only a build can give it
                self._hook("build_wheel")(into, config)
                return self._ask(op="answer", hook=name, into=into, config=config or {})["name"]
            made = getattr(real, name)(*arguments, **keywords)
            if name.startswith("build_"):
                used = sorted({module.partition(".")[0] for module in list(sys.modules)})
                self._ask(
                    op="built", wheel=os.path.join(into, made), config=config or {}, modules=used
                )
            return made

        return call


def _command_line() -> list[str]:
    with open("/proc/self/cmdline", "rb") as file:
        return os.fsdecode(file.read()).split("\0")[:-1]


def _backend_being_called(words: list[str]) -> str | None:
    if sys.argv[0].endswith("_in_process.py"):  # pip and build
        environ = os.environ
        return environ.get("_PYPROJECT_HOOKS_BUILD_BACKEND") or environ.get("PEP517_BUILD_BACKEND")
    if sys.argv[0] == "-c" and " as backend" in words[-1]:  # uv
        import re

        named = re.search(r"^(?:from (\S+) )?import (\S+) as backend$", words[-1], re.MULTILINE)
        return ":".join(filter(None, named.groups())) if named else None
    return None


def _hand_pip_to_cudabuild(words: list[str], command: list[str]) -> None:
    """conda runs pip in the environment that it has just made, which only then can be surveyed."""
    if "-m" in words and words[words.index("-m") + 1 :][:2] == ["pip", "install"]:
        del os.environ[VARIABLE]
        rest = [entry for entry in os.environ.pop("PYTHONPATH").split(":") if entry != _HERE]
        os.environ.update({"PYTHONPATH": ":".join(rest)} if rest else {})
        os.execv(command[0], [*command, sys.executable, *words[1:]])


def _run_the_hidden_sitecustomize() -> None:
    from importlib.machinery import PathFinder
    from importlib.util import module_from_spec

    spec = PathFinder.find_spec("sitecustomize", sys.path)
    if spec and spec.loader:
        spec.loader.exec_module(module_from_spec(spec))


def _start() -> None:
    sys.path[:] = [entry for entry in sys.path if entry != _HERE]
    _run_the_hidden_sitecustomize()
    if VARIABLE not in os.environ or not hasattr(sys, "argv"):
        return
    settings, words = _settings(), _command_line()
    if "relaunch" in settings:
        _hand_pip_to_cudabuild(words, settings["relaunch"])
    elif "session" not in settings:
        if settings.get("python", sys.prefix) == sys.prefix:
            _apply_search_path(settings)
    elif backend := _backend_being_called(words):
        _Proxy(backend, settings["session"])


if __name__ == "sitecustomize":
    _start()
