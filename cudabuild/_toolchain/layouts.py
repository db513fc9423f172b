"""Believe files: is a component under this folder, and which version do its headers state?"""

from __future__ import annotations

import glob
import logging
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from .._core.files import read_start
from .._core.versions import Version, parse_version
from .._host.system import MACHINE, MULTIARCH
from .kinds import ComponentKind

_log = logging.getLogger(__name__)
TARGETS = [f"{MACHINE}-linux", "sbsa-linux"]  # the folders of targets/, the usual one first
if MACHINE == "aarch64":
    TARGETS.reverse()

_INCLUDE = ("include", f"include/{MULTIARCH}", *(f"targets/{t}/include" for t in TARGETS))
_LIB = ("lib64", "lib", f"lib/{MULTIARCH}", *(f"targets/{t}/lib" for t in TARGETS))
_BELOW_ROOT = re.compile(
    r"(/nvvm|/extras/CUPTI|/targets/[\w-]+-linux|/stubs)?"
    r"(/bin|/include|/lib|/lib64)(/\w+-linux-gnu)?(/stubs)?$"
)
_DEFINE = re.compile(r"#[ \t]*define[ \t]+(\w+)[ \t]+\(?(\w+)")


class Found(NamedTuple):
    root: Path
    include: Path
    lib: Path | None
    library: str
    version: Version


def roots_of(hint: str) -> list[str]:
    """The installations that a path may be, or be a part of."""
    path = os.path.normpath(hint)
    if os.path.isfile(path):
        path = os.path.dirname(path)
    return list(dict.fromkeys([_BELOW_ROOT.sub("", path) or "/", path]))


def version_in_file_name(library: Path) -> Version:
    """Give (9, 1, 0) for a library that is, or leads to, libcudnn.so.9.1.0."""
    return parse_version(os.path.basename(os.path.realpath(library)).partition(".so")[2])


class Listings:
    """Folder listings, each read once: on a cluster's file system every look costs."""

    def __init__(self) -> None:
        self._listings: dict[str, frozenset[str]] = {}
        self._found: dict[tuple[str, str], Found | None] = {}

    def names(self, folder: str | Path) -> frozenset[str]:
        folder = str(folder)
        if folder not in self._listings:
            try:
                self._listings[folder] = frozenset(os.listdir(folder))
            except OSError as error:
                if not isinstance(error, (FileNotFoundError, NotADirectoryError)):
                    _log.debug("cannot list %s: %s", folder, error)
                self._listings[folder] = frozenset()
        return self._listings[folder]

    def _below(self, root: str, folders: Iterable[str]) -> list[str]:
        present = self.names(root)
        return [f"{root}/{folder}" for folder in folders if folder.partition("/")[0] in present]

    def find(self, kind: ComponentKind, root: str) -> Found | None:
        if (kind.name, root) not in self._found:
            self._found[kind.name, root] = self._search(kind, root)
        return self._found[kind.name, root]

    def _search(self, kind: ComponentKind, root: str) -> Found | None:
        if not self.names(root):
            return None
        for base in (root, *self._subfolders(kind, root)):
            includes = self._below(base, _INCLUDE)
            includes += [f"{folder}/cccl" for folder in includes if "cccl" in self.names(folder)]
            if not kind.library:
                includes.append(base)
            found = self.pair(kind, includes, self._below(base, _LIB))
            if found:
                return found._replace(root=Path(base))
        return None

    def _subfolders(self, kind: ComponentKind, root: str) -> list[str]:
        patterns = [pattern.format(multiarch=MULTIARCH) for pattern in kind.subfolders]
        found = self._below(root, patterns)
        if root not in ("/", "/usr", "/usr/local"):
            wild = [f"{glob.escape(root)}/{pattern}" for pattern in patterns if "*" in pattern]
            found += [path for pattern in wild for path in sorted(glob.glob(pattern))]
        return found

    def pair(
        self, kind: ComponentKind, includes: Sequence[str], libs: Sequence[str]
    ) -> Found | None:
        """A component exists when both its header and its library do."""
        include = next((f for f in includes if self._header(f, kind.header)), None)
        if include is None:
            return None
        lib, library = None, ""
        if kind.library:
            if "/targets/" in include:
                libs = sorted(libs, key=lambda folder: "/targets/" not in folder)
            held = ((folder, self.library(folder, kind.library)) for folder in libs)
            lib, library = next((pair for pair in held if pair[1]), (None, ""))
            if lib is None:
                return None
        root = Path(roots_of(include)[0])
        version = self._version(kind, include)
        return Found(root, Path(include), Path(lib) if lib else None, library, version)

    def _header(self, folder: str, name: str) -> Path | None:
        """cuDNN's packages may hold only cudnn_v9.h for cudnn.h."""
        present = self.names(folder)
        if name.partition("/")[0] in present and os.path.exists(f"{folder}/{name}"):
            return Path(folder, name)
        if not name.startswith("cudnn"):
            return None
        suffixed = (f"{name[:-2]}_v{major}.h" for major in range(12, 6, -1))
        return next((Path(folder, name) for name in suffixed if name in present), None)

    def library(self, folder: str | Path, stem: str) -> str:
        """The file that stands for a library: its soname if that is there."""
        present = self.names(folder)
        start = f"lib{stem}.so"
        shared = sorted([name for name in present if name.startswith(start)], key=len)
        static = [name for name in (f"lib{stem}.a", f"lib{stem}_static.a") if name in present]
        ordered = [name for name in shared if name[-1].isdigit()] + shared + static
        return next((name for name in ordered if os.path.exists(f"{folder}/{name}")), "")

    def _version(self, kind: ComponentKind, include: str) -> Version:
        for name in (kind.version_files or (kind.header,)) if kind.version_macros else ():
            header = self._header(include, name) or self._header(f"{include}/{MULTIARCH}", name)
            text = read_start(header, 1 << 17) if header else ""
            stated = filter(None, (_definition(macro, text) for macro in kind.version_macros))
            values = [_number(_definition(value, text) or value) for value in stated]
            if values and kind.version_divisors:
                return _split(values[0], kind.version_divisors)
            if values:
                return tuple(values)
        return ()


def _definition(macro: str, header: str) -> str:
    """Give the first word of a macro's first definition. Only the lines that name it are parsed."""
    position = -1 if not macro or macro[0].isdigit() else header.find(macro)
    while position >= 0:
        found = _DEFINE.search(header, header.rfind("\n", 0, position) + 1, position + 200)
        if found and found[1] == macro:
            return found[2]
        position = header.find(macro, position + 1)
    return ""


def _number(value: str) -> int:
    digits = re.match(r"[0-9]+", value)
    return int(digits[0]) if digits else 0


def _split(number: int, divisors: Sequence[int]) -> Version:
    if number < divisors[0]:  # from before the component took this numbering
        return (number,)
    parts = []
    for divisor in divisors:
        part, number = divmod(number, divisor)
        parts.append(part)
    return tuple(parts)
