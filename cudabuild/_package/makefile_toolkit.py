"""A makefile's guess at where CUDA lies, which on a cluster is nearly always wrong."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from .._core.files import read_start

_NAMES = ("GNUmakefile", "makefile", "Makefile")
_ASSIGNMENT = re.compile(r"(?m)^[ \t]*(?:export\s+|override\s+)*(\w+)[ \t]*([:?+!]*)=(.*)")
_INCLUDE = re.compile(r"(?m)^ *[-s]?include[ \t]+(.*)")
_GUESS = re.compile(r'"?(/usr/local/cuda[-\d.]*)((?:/[\w.-]*)*)"?')
_OTHER_FILE = re.compile(r"-[a-zA-Z]*f|--(make)?file")
_LISTS_DEPENDENCIES = re.compile(r"\.d\b|\$[({]\w*DEP", re.IGNORECASE)


def toolkit_variables(
    folder: Path, argv: Sequence[str], toolkit: Path, view: Path, exported: Collection[str]
) -> dict[str, str]:
    """Give a path in the view for each variable that names a missing toolkit, or the chosen one."""
    makefile = next(filter(os.path.isfile, (folder / name for name in _NAMES)), None)
    if makefile is None or any(map(_OTHER_FILE.match, argv)):
        return {}
    assigned: dict[str, set[str]] = {}
    for text in _with_included(makefile):
        if text is None:  # that file may hold the user's own setting
            return {}
        for name, kind, value in _ASSIGNMENT.findall(text):
            yields = kind == "?" and name in exported
            place = "" if yields or kind == "+" else _in_view(value.strip(), toolkit, view)
            assigned.setdefault(name, set()).add(place)
    return {name: min(all_) for name, all_ in assigned.items() if len(all_) == 1 and min(all_)}


def _in_view(value: str, toolkit: Path, view: Path) -> str:
    guess = _GUESS.fullmatch(value)
    if guess and (not os.path.exists(guess[1]) or Path(guess[1]).resolve() == toolkit.resolve()):
        return f"{view}{guess[2]}"
    return ""


def _with_included(makefile: Path) -> Iterator[str | None]:
    """Yield each file's text without comments, and None for one that only make can name."""
    waiting, seen = [makefile], set()
    while waiting:
        if (path := waiting.pop().resolve()) not in seen:
            seen.add(path)
            yield (text := re.sub("#.*", "", read_start(path)))
            for names in _INCLUDE.findall(text):
                if not re.search(r"[$*]", names):
                    waiting += [makefile.parent / name for name in names.split()]
                elif not _LISTS_DEPENDENCIES.search(names):
                    yield None
