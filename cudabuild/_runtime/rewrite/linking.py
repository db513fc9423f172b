"""Run paths: a binary finds its libraries with no module loaded, and never through a view."""

from __future__ import annotations

import os

from .inputs import RewriteSettings, ViewFacts

_TORCH_LIBRARIES = ("libc10.so", "libtorch.so", "libtorch_cpu.so", "libtorch_python.so")
_RUN_PATH_OPTIONS = ("-rpath", "--rpath", "-R")
_GUESSED_DEPTHS = range(4)


def is_build_only(path: str, stores: list[str]) -> bool:
    """Does the path lie in a view, a fetched toolkit or a stubs folder?"""
    is_ours = any((path + "/").startswith(store + "/") for store in stores)
    return is_ours or "stubs" in path.split("/")


class RunPathFilter:
    """Removes build-only folders from run paths, as linker options go by one at a time."""

    def __init__(self, stores: list[str]) -> None:
        self.has_removed = False
        self._stores = stores
        self._awaits_folders = False

    def filter(self, listed: str) -> str:
        """Filter one comma-separated list. A bare -rpath is held back until its folders come."""
        kept = []
        for option in listed.split(","):
            name, _, folders = option.partition("=")
            if self._awaits_folders:
                self._awaits_folders = False
                kept += self._filter_folders(option)
            elif option in _RUN_PATH_OPTIONS:
                self._awaits_folders = True
            elif name in _RUN_PATH_OPTIONS:
                kept += self._filter_folders(folders)
            else:
                kept.append(option)
        return ",".join(kept)

    def _filter_folders(self, listed: str) -> list[str]:
        folders = listed.split(":")
        allowed = [folder for folder in folders if not is_build_only(folder, self._stores)]
        if allowed != folders:
            self.has_removed = True
        return [f"-rpath={':'.join(allowed)}"] if allowed else []


def find_libraries(libraries: list[str], folders: list[str], environ: dict[str, str]) -> list[str]:
    """Return the shared libraries that a link takes for `libraries`: names for -l, or files."""
    searched = [*folders, *filter(None, environ.get("LIBRARY_PATH", "").split(":"))]
    return [file for library in libraries if (file := _find_library(library, searched))]


def _find_library(library: str, folders: list[str]) -> str | None:
    if "/" in library:
        return os.path.abspath(library) if ".so" in os.path.basename(library) else None
    name = library[1:] if library.startswith(":") else f"lib{library}.so"
    for folder in folders:
        if os.path.exists(os.path.join(folder, name)):
            return os.path.abspath(os.path.join(folder, name))
    return None


def needed_run_paths(
    files: list[str], output: str, view: ViewFacts, settings: RewriteSettings
) -> list[str]:
    """Return the run paths through which `output` finds the library `files` once installed."""
    links_torch = any(os.path.basename(file) in _TORCH_LIBRARIES for file in files)
    homes = []
    for file in files:
        folder, name = os.path.split(file)
        if is_build_only(folder, view.stores):
            # torch loads its own copy of a library, so a torch extension must lead to that one.
            torch_home = view.torch_homes.get(name) if links_torch else None
            homes.append(torch_home or view.homes.get(name))
        elif name in _TORCH_LIBRARIES or os.path.normpath(folder) in settings.module_libraries:
            homes.append(folder)
    paths = []
    for home in dict.fromkeys([*homes, *view.compiler_homes]):
        if home:
            paths += _relocate(home, output, settings.wheel_site)
    return paths


def _relocate(home: str, output: str, wheel_site: str) -> list[str]:
    """Spell a folder in the wheel's own site-packages from $ORIGIN."""
    if not wheel_site or not home.startswith(wheel_site + "/"):
        return [home]
    parts = os.path.abspath(output).split("/")
    roots = [index for index, part in enumerate(parts) if part.startswith("lib.linux-")]
    # Only setuptools' build folder tells how deep in site-packages the binary will lie.
    depths = [len(parts) - roots[-1] - 2] if roots else _GUESSED_DEPTHS
    return [f"$ORIGIN/{'../' * depth}{home[len(wheel_site) + 1 :]}" for depth in depths]
