"""Runs in the target's Python, which finds this folder on PYTHONPATH during an install.

It loads the rest of the hook only in a process that has work for it.

It may meet any Python from 3.8 on, and uses the standard library only.
"""

from __future__ import annotations

import importlib
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .. import protocol

_VARIABLE = "CUDABUILD_HOOK"  # as protocol.HOOK_VARIABLE, which is loaded only if this is set
_READS_VARIABLE = "CUDABUILD_READS"  # as journal.VARIABLE
_HERE = os.path.dirname(os.path.abspath(__file__))
_PACKAGE = "_cudabuild_runtime"  # a private name: the target may have another cudabuild


def _import_runtime(module: str) -> Any:
    if _PACKAGE not in sys.modules:
        sys.modules[_PACKAGE] = type(sys)(_PACKAGE)
        sys.modules[_PACKAGE].__path__ = [os.path.dirname(_HERE)]
    return importlib.import_module(f"{_PACKAGE}.{module}")


def _command_line() -> list[str]:
    with open("/proc/self/cmdline", "rb") as file:
        return os.fsdecode(file.read()).split("\0")[:-1]


def _hand_over_to_cudabuild(words: list[str], settings: protocol.HookSettings) -> None:
    """Replace this process by cudabuild in front of it, if it is the command that was awaited."""
    awaited = list(settings.relaunch_on)
    if any(words[start : start + len(awaited)] == awaited for start in range(len(words))):
        del os.environ[_VARIABLE]
        rest = [entry for entry in os.environ.pop("PYTHONPATH").split(":") if entry != _HERE]
        if rest:
            os.environ["PYTHONPATH"] = ":".join(rest)
        os.execv(settings.relaunch[0], [*settings.relaunch, sys.executable, *words[1:]])


def _run_the_hidden_sitecustomize() -> None:
    from importlib.machinery import PathFinder
    from importlib.util import module_from_spec

    spec = PathFinder.find_spec("sitecustomize", sys.path)
    if spec and spec.loader:
        spec.loader.exec_module(module_from_spec(spec))


def _start() -> None:
    sys.path[:] = [entry for entry in sys.path if entry != _HERE]
    _run_the_hidden_sitecustomize()
    if _VARIABLE not in os.environ or not hasattr(sys, "argv"):
        return
    backend = _import_runtime("hook.backend")
    settings, words = backend.read_settings(), _command_line()
    if settings.relaunch:
        _hand_over_to_cudabuild(words, settings)
    else:
        backend.start(settings, words)
    if _READS_VARIABLE in os.environ:
        _import_runtime("reads.python").watch()


if __name__ == "sitecustomize":
    _start()
