"""A model of glibc's dynamic loader in the target Python: what dlopen would find, and miss.

A model, because the real one cannot answer on a node without the GPU's driver, for a wheel that
is not installed, or without running the library's code.
"""

from __future__ import annotations

import functools
import logging
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from .._core.process import Environ, path_entries, run_and_capture
from .elf import Reference, SharedLibrary
from .system import MULTIARCH, SYSTEM_LIBRARY_FOLDERS

_log = logging.getLogger(__name__)

STATIC_TLS_TUNABLE = "glibc.rtld.optional_static_tls"
# glibc keeps about 1,664 bytes for dlopen, 512 of them by the tunable; alignment may add some.
_STATIC_TLS_ROOM, _STATIC_TLS_BY_DEFAULT = 1536, 512


class MissingLibrary(NamedTuple):
    user: SharedLibrary
    soname: str
    impostor: Path | None = None  # a file of that name that is no library: the search ends there


class MissingVersion(NamedTuple):
    user: SharedLibrary
    provider: SharedLibrary
    version: str


class MissingSymbol(NamedTuple):
    user: SharedLibrary
    reference: Reference


@dataclass
class Process:
    """The libraries in a Python process."""

    by_name: dict[str, SharedLibrary] = field(default_factory=dict)
    global_scope: list[SharedLibrary] = field(default_factory=list)

    def copy(self) -> Process:
        return Process(dict(self.by_name), list(self.global_scope))


@dataclass
class Loaded:
    """The result of one dlopen."""

    process: Process
    scope: list[SharedLibrary]  # the library and all that it depends on, breadth first
    new: list[SharedLibrary]  # those of them that were not in the process before
    missing_libraries: list[MissingLibrary]

    def missing_versions(self) -> Iterator[MissingVersion]:
        for user in self.new:
            for soname, version in user.needed_versions:
                provider = self.process.by_name.get(soname)
                if provider and not provider.has_version(version):
                    yield MissingVersion(user, provider, version)

    def missing_symbols(self) -> Iterator[MissingSymbol]:
        """Yield what RTLD_NOW cannot bind: that is how import and ctypes open every library."""
        searched = list(dict.fromkeys([*self.scope, *self.process.global_scope]))
        for user in self.new:
            for reference in user.references:
                likely = self.process.by_name.get(reference.soname)
                if likely in searched and likely and likely.defines(reference):
                    continue
                if not any(library.defines(reference) for library in searched):
                    yield MissingSymbol(user, reference)


class DynamicLoader:
    def __init__(self, python: Path | None, torch_folder: Path | None, environ: Environ) -> None:
        self._python = python
        self._torch_folder = torch_folder
        self._environ = environ
        searched = {"LD_LIBRARY_PATH": environ.get("LD_LIBRARY_PATH", "").replace(";", ":")}
        self._from_environment = path_entries("LD_LIBRARY_PATH", searched)
        self._opened: dict[tuple[Path, int, int], SharedLibrary | None] = {}

    def read(self, path: Path) -> SharedLibrary | None:
        """Give the library at a path, or None if there is none. A rebuilt file is read anew."""
        try:
            status = path.stat()
        except OSError:
            return None
        key = path, status.st_ino, status.st_ctime_ns
        if key not in self._opened:
            try:
                self._opened[key] = SharedLibrary(path)
            except ValueError as error:
                _log.debug("passed over: %s", error)
                self._opened[key] = None
        return self._opened[key]

    def start_process(self, with_torch: bool, preloads: Sequence[Path] = ()) -> Process:
        """Give Python as it starts, then with `preloads` opened globally, then with torch."""
        process = Process()
        # The program's own $ORIGIN is the only one that ld.so resolves.
        interpreter = [self._python.resolve()] if self._python else []
        named = re.findall(r"[^\s:]+", self._environ.get("LD_PRELOAD", ""))
        found = [self._find(name, self._from_environment) for name in named]
        for path in (
            *(library.path for library in found if isinstance(library, SharedLibrary)),
            *interpreter,
            *preloads,
        ):
            self._open_into(process, path, is_global=True)
        if with_torch and self._torch_folder:
            libraries = self._torch_folder / "lib"
            self._open_into(process, libraries / "libtorch_global_deps.so", is_global=True)
            self._open_into(process, libraries / "libtorch_python.so", is_global=False)
        return process

    def _open_into(self, process: Process, path: Path, is_global: bool) -> None:
        library = self.read(path)
        if library:
            loaded = self.dlopen(library, process)
            process.by_name = loaded.process.by_name
            if is_global:
                process.global_scope += loaded.scope

    def dlopen(
        self, library: SharedLibrary, process: Process, final_folder: Path | None = None
    ) -> Loaded:
        """Load a library into a copy of a process. `final_folder`: where it will be installed."""
        loaded = Loaded(process.copy(), [library], [library], [])
        by_name = loaded.process.by_name
        by_name.setdefault(library.soname or str(library.path), library)
        inherited: dict[SharedLibrary, list[str]] = {library: self._interpreter_rpath}
        for user in loaded.scope:
            origins = [user.path.absolute().parent]
            if user is library and final_folder:
                origins.append(final_folder)
            # RUNPATH hides the library's own RPATH, also from what it loads.
            own_rpath = [] if user.runpath else _expand(user.rpath, origins)
            rpath = own_rpath + inherited.get(user, [])
            if user.runpath:
                folders = self._from_environment + _expand(user.runpath, origins)
            else:
                folders = rpath + self._from_environment
            for soname in user.needed:
                found = by_name.get(soname)
                if found is None and user in loaded.new:
                    met = self._find(soname, folders, user.machine)
                    if not isinstance(met, SharedLibrary):
                        loaded.missing_libraries.append(MissingLibrary(user, soname, met))
                        continue
                    found = met
                    by_name[soname], inherited[found] = found, rpath
                    by_name.setdefault(found.soname or soname, found)
                    loaded.new.append(found)
                if found and found not in loaded.scope:
                    loaded.scope.append(found)
        return loaded

    @property
    def static_tls_room(self) -> int:
        """More bytes of static thread-local storage than this make dlopen fail."""
        stated = re.findall(rf"{STATIC_TLS_TUNABLE}=(\d+)", self._environ.get("GLIBC_TUNABLES", ""))
        return _STATIC_TLS_ROOM + (int(stated[-1]) if stated else _STATIC_TLS_BY_DEFAULT)

    @functools.cached_property
    def machine(self) -> str:
        """The kind of CPU that the Python is for, as ELF names it; empty if that is unknown."""
        python = self.read(self._python.resolve()) if self._python else None
        return python.machine if python else ""

    @functools.cached_property
    def _interpreter_rpath(self) -> list[str]:
        """conda's Python finds its own libstdc++ through this, for every extension."""
        python = self.read(self._python.resolve()) if self._python else None
        if python is None or python.runpath:
            return []
        return _expand(python.rpath, [python.path.parent])

    @functools.cached_property
    def _system_cache(self) -> dict[str, str]:
        listing = run_and_capture(["/sbin/ldconfig", "-p"], self._environ).stdout
        return dict(reversed(re.findall(r"^\s+(\S+) \([^)]*64[^)]*\) => (.+)", listing, re.M)))

    def _find(
        self, soname: str, folders: Iterable[str], machine: str = ""
    ) -> SharedLibrary | Path | None:
        """Give the library, or the path of a file at which ld.so would give up."""
        for path in map(Path, filter(os.path.isfile, self._candidates(soname, folders))):
            library = self.read(path)
            if library and machine in ("", library.machine):
                return library
            if library is None and is_no_elf_file(path):
                return path
        return None

    def _candidates(self, soname: str, folders: Iterable[str]) -> Iterator[str]:
        if "/" in soname:
            yield soname
            return
        for folder in map(_without_parents, folders):
            yield os.path.join(folder, soname)
            # ld.so prefers these where the CPU suits them; they have the same symbols.
            if os.path.isdir(f"{folder}/glibc-hwcaps"):
                yield from sorted(map(str, Path(folder).glob(f"glibc-hwcaps/*/{soname}")))
        yield self._system_cache.get(soname, "")
        yield from (f"{folder}/{soname}" for folder in sorted(SYSTEM_LIBRARY_FOLDERS))


def is_no_elf_file(path: Path) -> bool:
    """Tell whether a file can be read, and is something else, such as a linker script."""
    try:
        with path.open("rb") as file:
            return file.read(4) != b"\x7fELF"
    except OSError as error:  # ld.so passes over it too
        _log.debug("cannot read %s: %s", path, error)
        return False


def _expand(folders: Iterable[str], origins: Sequence[Path]) -> list[str]:
    """Fill in $ORIGIN, which is the folder by which a library was opened, and $LIB."""
    expanded = []
    for folder in filter(None, folders):
        for origin in origins:
            filled = folder.replace("${ORIGIN}", str(origin)).replace("$ORIGIN", str(origin))
            for lib in ("lib64", f"lib/{MULTIARCH}"):
                expanded.append(filled.replace("${LIB}", lib).replace("$LIB", lib))
    return list(dict.fromkeys(expanded))


def _without_parents(folder: str) -> str:
    """Take out `..` as the kernel would, through symlinks, also in a folder yet to be made."""
    return os.path.realpath(folder) if ".." in folder.split("/") else folder
