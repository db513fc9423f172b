"""The commands with which `restore` installs, and the index options that a frozen file may hold."""

from __future__ import annotations

import re
import sys
from collections.abc import Mapping, Sequence

from .._core.process import Environ, which
from .._host.installed import find_distribution
from .._host.python import TargetPython
from .grammars import UV_PIP

# Both pip and uv take these. None turns a check off, or runs a program.
INDEX_OPTIONS = ("--index-url", "--extra-index-url", "--find-links")
NO_INDEX = "--no-index"
_OF_UV = {"--default-index": "--index-url", "--index": "--extra-index-url"}


def index_places(words: Sequence[str]) -> list[tuple[str, str]]:
    """Give each option among an installer's that says where packages are, with its value."""
    places = []
    for option in UV_PIP.parse(words):
        name = _OF_UV.get(option.name, option.name)
        if name in (*INDEX_OPTIONS, NO_INDEX):
            places.append((name, re.sub(r"^[\w-]+=", "", option.value)))  # uv's name for an index
    return list(dict.fromkeys(places))


def plain_install(python: TargetPython, environ: Environ) -> list[str]:
    """Give the target's pip; else uv; else cudabuild's own pip."""
    target = str(python.executable)
    if find_distribution("pip", python.path):
        return [target, "-m", "pip", "install"]
    if which("uv", environ):
        return ["uv", "pip", "install", "--python", target]
    return [sys.executable, "-m", "pip", "--python", target, "install"]


def extension_options(config: Mapping[str, Sequence[str]], replaces: bool) -> list[str]:
    """uv builds anew what it is told to reinstall, so that is only said where it is needed."""
    settings = [f"--config-settings={key}={value}" for key in config for value in config[key]]
    return ["--no-deps", *(["--force-reinstall"] if replaces else []), *settings]
