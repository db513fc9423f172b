"""Host compilers: what one is, and which others there are."""

from __future__ import annotations

import logging
import os
import re
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from .._core.origin import Origin
from .._core.process import Environ, path_entries, run_and_capture, which
from .._core.storage import Storage, file_stamp
from .._core.versions import Version, format_version, parse_version
from .system import SYSTEM_LIBRARY_FOLDERS

_log = logging.getLogger(__name__)
_LAUNCHERS = ("ccache", "sccache")
_BANNERS = (
    ("nvhpc", r"^(?:nvc|nvc\+\+|pgc\w*|pgc\+\+) (\d[\d.]*)"),
    ("cray", r"^Cray .*?(\d[\d.]*)"),
    ("intel", r"(?:\(ICC\)|oneAPI .*Compiler) (\d[\d.]*)"),
    ("clang", r"clang version (\d[\d.]*)"),
    ("gcc", r"^.*\) (\d+\.\d[\d.]*)"),
)
_C_FOR_CXX = (("clang++", "clang"), ("g++", "gcc"), ("nvc++", "nvc"), ("c++", "cc"), ("cxx", "cc"))


class Compiler(NamedTuple):
    command: tuple[str, ...]
    family: str  # gcc, clang, nvhpc, cray, intel or unknown
    version: Version
    origin: Origin
    chosen_by_user: bool = False

    def __str__(self) -> str:
        return f"{self.family} {format_version(self.version)} ({self.command[0]})"


def identify(text: str, origin: Origin, environ: Environ) -> Compiler | None:
    """From a value such as `ccache g++ -m64`. None if there is no such program."""
    try:
        words = [text] if os.path.isfile(text) else shlex.split(text)
    except ValueError as error:
        _log.debug("%r names no compiler: %s", text, error)
        return None
    # A cache must stay inside the shim, where its key is right.
    while words and os.path.basename(words[0]) in _LAUNCHERS:
        words.pop(0)
    program = _behind_ccache(words[0], environ) if words else None
    if program is None:
        return None
    banner = run_and_capture([program, *words[1:], "--version"], environ).stdout
    found = ((family, re.search(pattern, banner, re.M)) for family, pattern in _BANNERS)
    family, version = next(((f, parse_version(m[1])) for f, m in found if m), ("unknown", ()))
    if program.name in ("cc", "CC") and "craype" in str(program.resolve()):
        family = "cray"  # a wrapper, whichever compiler is behind it
    by_name = {"nvc": "nvhpc", "nvc++": "nvhpc"}.get(program.name, family)
    return Compiler((str(program), *words[1:]), by_name, version, origin)


def _behind_ccache(name: str, environ: Environ) -> Path | None:
    program = which(name, environ)
    if program is None or program.resolve().name not in _LAUNCHERS:
        return program
    others = (Path(folder, program.name) for folder in path_entries("PATH", environ))
    return next((p for p in others if p.exists() and p.resolve().name not in _LAUNCHERS), None)


def partner_path(program: str, wants_cxx: bool) -> Path | None:
    """The gcc beside a g++, or the other way round."""
    for cxx, cc in _C_FOR_CXX:
        old, new = (cc, cxx) if wants_cxx else (cxx, cc)
        before, found, after = os.path.basename(program).rpartition(old)
        other = Path(program).with_name(before + new + after)
        if found and other.exists():
            return other
    return None


def partner(compiler: Compiler, wants_cxx: bool, environ: Environ) -> Compiler | None:
    other = partner_path(compiler.command[0], wants_cxx)
    return identify(str(other), compiler.origin, environ) if other else None


def other_gccs(environ: Environ) -> Iterator[Compiler]:
    """Every g++ on PATH, then those with a version in their name, newest first."""
    plain: list[Path] = []
    versioned: list[Path] = []
    for folder in dict.fromkeys([*path_entries("PATH", environ), "/usr/bin"]):
        if os.path.exists(f"{folder}/g++"):
            plain.append(Path(folder, "g++"))
        if os.access(folder, os.R_OK):
            versioned += Path(folder).glob("g++-[0-9]*")
    versioned += Path("/opt/rh").glob("gcc-toolset-*/root/usr/bin/g++")
    for path in [*plain, *sorted(versioned, key=lambda p: parse_version(str(p)), reverse=True)]:
        compiler = identify(str(path), Origin.of_search("PATH"), environ)
        if compiler and compiler.family == "gcc":
            yield compiler


def runtime_folders(compiler: Compiler, environ: Environ, storage: Storage) -> list[str]:
    """Where a compiler's own libstdc++ is, unless that is the system's."""

    def ask_compiler() -> list[str]:
        said = run_and_capture(
            [*compiler.command, "-print-file-name=libstdc++.so.6"], environ
        ).stdout.strip()
        folder = os.path.dirname(os.path.realpath(said))
        is_own = said.startswith("/") and folder not in SYSTEM_LIBRARY_FOLDERS
        return [folder] if is_own else []

    key = ["libstdc++", compiler[:3], file_stamp(compiler.command[0]), environ.get("LIBRARY_PATH")]
    folders: list[str] = storage.remember(key, ask_compiler)
    return folders
