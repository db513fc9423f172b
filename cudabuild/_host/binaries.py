"""The shared libraries of the packages in the target Python, and how each would load."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from .._core.files import files_in
from .._core.process import Environ
from . import preloads
from .elf import Reference, SharedLibrary
from .installed import Distribution, list_distributions
from .loader import DynamicLoader, Loaded, Process
from .python import TargetPython
from .torch import Torch

SHARED_LIBRARY_NAME = re.compile(r"\.so(\.\d+)*$")
TORCH_SYMBOL = re.compile(r"_Z[A-Z]*(3c10|2at|5torch|6caffe2|4c10d)|aoti_torch_|THP[A-Z]")


def uses_torch(library: SharedLibrary) -> bool:
    links_torch = any(name.startswith(("libtorch", "libc10")) for name in library.needed)
    return links_torch or any(TORCH_SYMBOL.match(symbol.name) for symbol in library.references)


class TargetBinaries:
    """What is installed at one moment. Make another after an install."""

    def __init__(self, target: TargetPython | None, torch: Torch | None, environ: Environ) -> None:
        self.target = target
        self.torch = torch
        self.distributions = list_distributions(target.path) if target else {}
        self.loader = DynamicLoader(target and target.executable, torch and torch.folder, environ)
        self._processes: dict[tuple[bool, tuple[Path, ...]], Process] = {}

    def read_all(self, paths: Iterable[Path]) -> list[SharedLibrary]:
        named = (path for path in paths if SHARED_LIBRARY_NAME.search(path.name))
        return list(filter(None, map(self.loader.read, named)))

    def libraries_of(self, distribution: Distribution) -> list[SharedLibrary]:
        tree = distribution.editable_folder
        if tree is None:
            return self.read_all(distribution.shared_library_files)
        in_place = (path for path in files_in(tree) if "build" not in path.relative_to(tree).parts)
        return self.read_all([*in_place, *distribution.shared_library_files])

    def process(self, with_torch: bool, importing: Iterable[str] | None) -> Process:
        """Give Python about to import these top-level modules; with None, without our preloads."""
        files: tuple[Path, ...] = ()
        if importing is not None and self.target:
            modules = {*importing, "torch"} if with_torch else set(importing)
            files = tuple(preloads.files_loaded(self.target.site_folders, modules))
        if (with_torch, files) not in self._processes:
            self._processes[with_torch, files] = self.loader.start_process(with_torch, files)
        return self._processes[with_torch, files]

    def load(
        self, library: SharedLibrary, with_torch: bool, importing: Iterable[str] | None
    ) -> Loaded:
        return self.loader.dlopen(library, self.process(with_torch, importing))

    @functools.cached_property
    def _files_by_name(self) -> dict[str, list[tuple[Distribution, Path]]]:
        found: dict[str, list[tuple[Distribution, Path]]] = {}
        for distribution in self.distributions.values():
            for path in distribution.shared_library_files:
                found.setdefault(path.name, []).append((distribution, path))
        return found

    def copies_of(self, soname: str) -> list[tuple[Distribution, Path]]:
        """Give each installed package that holds a library of this name, with the file."""
        return [copy for copy in self._files_by_name.get(soname, []) if copy[1].exists()]

    def owner_of(self, path: Path) -> Distribution | None:
        copies = self.copies_of(path.name)
        return next((owner for owner, file in copies if os.path.samefile(file, path)), None)

    def libraries_defining(self, reference: Reference) -> Iterator[SharedLibrary]:
        """Search every installed package. This is slow."""
        paths = (path for copies in self._files_by_name.values() for _, path in copies)
        libraries = filter(None, map(self.loader.read, paths))
        return (library for library in libraries if library.defines(reference))
