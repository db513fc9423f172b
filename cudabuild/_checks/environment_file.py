"""The torch and CUDA for which a repository's environment.yml was written."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path

from .._core.files import read_start
from .._core.finding import WARNING, Finding
from .._core.fix import Fix
from .._core.versions import format_version, parse_version
from .._toolchain.model import Toolchain

_PIN = r"(?m)^\s*-\s*[\"']?(?:[\w/.-]+::)?(?:{})\s*==?\s*(\d+\.\d+)"
_TORCH, _CUDA = "pytorch|torch", "cudatoolkit(?:-dev)?|pytorch-cuda|cuda-toolkit|cuda-version|cuda"


def check_environment_file(folder: Path, toolchain: Toolchain) -> Iterator[Finding]:
    """The extension often lies in a folder below the repository's top, where that file is."""
    places = [folder.resolve(), *list(folder.resolve().parents)[:3]]
    files = (place / name for place in places for name in ("environment.yml", "environment.yaml"))
    path = next((path for path in files if path.is_file()), None)
    if path is None:
        return
    in_use = {
        "torch": (_TORCH, parse_version(toolchain.torch.version) if toolchain.torch else ()),
        "CUDA": (_CUDA, toolchain.cuda.version if toolchain.cuda else ()),
    }
    differences = [
        f"{title} {match[1]} (here {format_version(version[:2])})"
        for title, (names, version) in in_use.items()
        if (match := re.search(_PIN.format(names), read_start(path)))
        and version
        and parse_version(match[1]) != version[:2]
    ]
    if differences:
        fix = Fix.advice("nothing, if the build goes through; else use those versions")
        yield Finding("written-for-other", WARNING, f"{path} pins {' and '.join(differences)}", fix)
