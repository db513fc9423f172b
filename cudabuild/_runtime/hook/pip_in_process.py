"""Hand over the install of a program that calls pip's `main`, or runs pip through runpy."""

from __future__ import annotations

import os
import subprocess
import sys
from importlib.machinery import PathFinder

from . import handover

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from importlib.machinery import ModuleSpec
    from typing import Any


def find_spec(name: str, path: Sequence[str], path_at_start: Sequence[str]) -> ModuleSpec | None:
    """Give the spec of pip's entry module, which wraps `main` once it has run."""
    imported = getattr(sys.modules["pip"], "__file__", None)
    installed = PathFinder.find_spec("pip", list(path_at_start))
    if installed is None or installed.origin != imported:
        return None  # ensurepip and get-pip.py bring a pip that `python -m pip` would not find
    spec = PathFinder.find_spec(name, path)
    loader: Any = spec and spec.loader
    if not hasattr(loader, "exec_module") or not os.path.isfile(str(imported)):
        return None  # the loader of a zip is shared by all its modules
    run_module = loader.exec_module

    def exec_module(module: Any) -> None:
        run_module(module)
        for entry in ("main", "cli"):  # pip 26 has both
            if hasattr(module, entry):
                setattr(module, entry, _wrap(getattr(module, entry)))

    loader.exec_module = exec_module
    return spec


def _wrap(pips_main: Callable[..., int]) -> Callable[..., int]:
    def main(args: list[str] | None = None) -> int:
        words = sys.argv[1:] if args is None else list(map(str, args))
        argv = [sys.executable, "-m", "pip", *words]
        is_due = handover.WATCH_VARIABLE in os.environ and set(words) & set(handover.VERBS["pip"])
        if is_due and handover.is_taken(argv):
            return _run(handover.with_cudabuild(argv))
        return pips_main(args)

    return main


def _run(argv: list[str]) -> int:
    """Run a command with its output going to sys.stdout and sys.stderr, as pip's would."""
    streams = [(sys.stdout, sys.__stdout__), (sys.stderr, sys.__stderr__)]
    for stream, _ in streams:
        if stream:
            stream.flush()
    stdout, stderr = (None if now is first else subprocess.PIPE for now, first in streams)
    done = subprocess.run(
        argv, stdout=stdout, stderr=stderr, text=True, errors="replace", close_fds=False
    )
    for (stream, _), text in zip(streams, (done.stdout, done.stderr)):
        if stream and text:
            stream.write(text)
    return done.returncode if done.returncode >= 0 else 128 - done.returncode
