"""Where the dynamic loader will find each library, with torch loaded first."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Iterator
from pathlib import Path

from .._survey.layouts import SYSTEM_LIBRARY_FOLDERS
from .._survey.programs import ask, entries
from .._survey.situation import Situation
from .elf import Library, open_library

_LOADED_BY_TORCH = ("libtorch_global_deps.so", "libtorch_python.so")


class Loader:
    def __init__(self, situation: Situation) -> None:
        self._situation = situation
        self._from_environment = entries("LD_LIBRARY_PATH", situation.environ)

    @functools.cached_property
    def _system(self) -> dict[str, str]:
        listing = ask(["/sbin/ldconfig", "-p"], self._situation.environ).out
        return dict(reversed(re.findall(r"^\s+(\S+) \([^)]*64[^)]*\) => (.+)", listing, re.M)))

    @functools.cached_property
    def with_torch(self) -> dict[str, Library]:
        """By soname: what is already in the process after `import torch`."""
        torch, target = self._situation.torch, self._situation.target
        python = open_library(target.python.resolve()) if target else None
        inherited = python.search_folders(python.rpath) if python else []  # conda's libstdc++
        loaded: dict[str, Library] = {}
        for name in _LOADED_BY_TORCH if torch else ():
            library = open_library(torch.folder / "lib" / name) if torch else None
            if library:
                loaded[name] = library
                for _ in self.load(library, loaded, inherited):
                    pass
        return loaded

    def load(
        self,
        library: Library,
        loaded: dict[str, Library],
        inherited: list[str],
        origins: tuple[Path, ...] = (),
    ) -> Iterator[tuple[str, Library]]:
        """Adds what `library` needs to `loaded`. Yields each missing soname and who needs it."""
        queue = [(library, inherited)]
        for current, from_above in queue:
            places: tuple[Path | None, ...] = (None, *(origins if current is library else ()))
            rpath = [
                f for o in places for f in current.search_folders(current.rpath, o)
            ] + from_above
            runpath = [f for o in places for f in current.search_folders(current.runpath, o)]
            folders = [*([] if runpath else rpath), *self._from_environment, *runpath]
            for soname in current.needed:
                if soname in loaded:
                    continue
                found = self._find(soname, folders, current)
                if found:
                    loaded[soname] = found
                    queue.append((found, rpath))
                else:
                    yield soname, current

    def _find(self, soname: str, folders: list[str], user: Library) -> Library | None:
        def candidates() -> Iterator[str]:
            yield from (os.path.normpath(os.path.join(folder, soname)) for folder in folders)
            yield self._system.get(soname, "")
            yield from (f"{folder}/{soname}" for folder in sorted(SYSTEM_LIBRARY_FOLDERS))

        libraries = (open_library(Path(path)) for path in candidates() if os.path.isfile(path))
        return next((lib for lib in libraries if lib and lib.machine == user.machine), None)
