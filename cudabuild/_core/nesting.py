"""What a cudabuild tells the ones that start below it."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import NamedTuple

from .._runtime.hook.handover import read_outer
from .own_files import PACKAGE_FOLDER, cudabuild_command
from .process import Environ
from .settings import FIELDS, convert

# The modules are loaded by then, and the script may swap them. Each installer has its own Python.
_NOT_PASSED_ON = ("module", "python")
_QUESTION = (
    "import sys; sys.path[0:0] = [sys.argv.pop(1)]; "
    "from cudabuild._cli.nested import main; sys.exit(main(sys.argv[1:]))"
)


class Outer(NamedTuple):
    flags: Mapping[str, object] = MappingProxyType({})  # the settings on its command line
    quiet: bool = False
    verbose: int = 0
    session: str = ""  # the folder of the socket at which it admits compiles
    depth: int = 0  # how many cudabuilds there are above
    typed: Sequence[str] = ()  # the user's words for it and its options, for a fix

    @classmethod
    def read(cls, environ: Environ) -> Outer:
        """Give the defaults if there is no cudabuild above."""
        told = read_outer(environ)
        outer = cls(**{name: told[name] for name in cls._fields if name in told})
        return outer._replace(flags={k: v for k, v in outer.flags.items() if k in FIELDS})

    def serialise(self) -> str:
        commands = {"command": cudabuild_command(), "question": question_command()}
        told = {"format": 1, **self._asdict(), "flags": dict(self.flags), **commands}
        return json.dumps(told, separators=(",", ":"))


def question_command() -> list[str]:
    """Give the command that says by its status whether cudabuild takes the words after it."""
    return [*cudabuild_command()[:-1], "-c", _QUESTION, str(PACKAGE_FOLDER.parent)]


def merge_flags(outer: Mapping[str, object], own: Mapping[str, object]) -> dict[str, object]:
    """A flag of one's own wins over the outer command's; a repeatable one adds to it."""
    merged = dict(outer)
    for name, value in own.items():
        before = merged.get(name)
        if isinstance(before, list) and isinstance(value, list):
            value = list(dict.fromkeys([*before, *value]))
        merged[name] = value
    return merged


def flags_to_pass_on(flags: Mapping[str, object], cwd: Path) -> dict[str, object]:
    return {k: v for k, v in absolute_flags(flags, cwd).items() if k not in _NOT_PASSED_ON}


def absolute_flags(flags: Mapping[str, object], cwd: Path) -> dict[str, object]:
    """Give flags that mean the same in any folder."""
    return {name: _absolute(name, value, cwd) for name, value in flags.items()}


def _absolute(name: str, value: object, cwd: Path) -> object:
    if name in ("host_compiler", "python") and "/" in str(value):
        return os.path.join(cwd, os.path.expanduser(str(value)))
    if FIELDS[name]["kind"] not in ("path", "paths", "roots"):
        return value
    converted = convert(name, value, str(cwd))
    if isinstance(converted, dict):
        return [f"{key}={path}" for key, path in converted.items()]
    return list(converted) if isinstance(converted, tuple) else converted
