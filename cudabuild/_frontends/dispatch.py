"""Hand a command line to the front end that knows it."""

from __future__ import annotations

import importlib
import os
import re
from collections.abc import Sequence
from pathlib import Path

from .._core.process import Environ
from .._host.python import is_python
from .program import Program
from .protocol import Frontend

# By a pattern for the tool's name: the module, imported only then, and its parser. A parser takes
# the tool's own words, its arguments, the environment and the folder, and may give None.
_PARSERS = {
    r"pip[\d.]*": ("pip", "parse"),
    r"uv": ("uv", "parse"),
    r"build|pyproject-build": ("build", "BuildCommand"),
    r"setup\.py": ("build", "SetupScript"),
    r"conda|mamba|micromamba": ("conda", "parse"),
    r".*": ("native", "parse"),
}


def split_assignments(argv: Sequence[str]) -> tuple[dict[str, str], list[str]]:
    """Take `env A=1` or a bare `A=1` off the front."""
    words = list(argv)
    if len(words) > 1 and words[0] == "env" and "=" in words[1]:
        words.pop(0)
    assigned = {}
    while len(words) > 1 and (match := re.fullmatch(r"([A-Za-z_]\w*)=(.*)", words[0], re.DOTALL)):
        assigned[match[1]] = match[2]
        words.pop(0)
    return assigned, words


def parse_command(argv: Sequence[str], environ: Environ, cwd: Path) -> Frontend:
    words = tuple(argv)
    if not words:
        return Program(words)
    tool, length = _tool_run_by_python(words) if is_python(words[0]) else (words[0], 1)
    for pattern, (module, parser) in _PARSERS.items():
        if tool and re.fullmatch(pattern, os.path.basename(tool), re.DOTALL):
            parse = getattr(importlib.import_module(f".{module}", __package__), parser)
            return parse(words[:length], words[length:], environ, cwd) or Program(words)
    return Program(words)


def _tool_run_by_python(words: tuple[str, ...]) -> tuple[str, int]:
    """Give the module or script that a Python command runs, and how many words that takes."""
    position = 1
    while position < len(words):
        word = words[position]
        if module := re.fullmatch(r"-[A-Za-z]*?m(.*)", word):
            if module[1]:
                return module[1], position + 1
            return "".join(words[position + 1 : position + 2]), position + 2
        if word in ("-c", "-"):
            break
        if not word.startswith("-"):
            return word, position + 1
        position += 2 if word in ("-X", "-W") else 1
    return "", len(words)
