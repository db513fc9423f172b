"""Run paths: a binary finds its libraries with no module loaded, and never through a view."""

from __future__ import annotations

import os

from .context import Context

_TORCH_LIBRARIES = ("libc10.so", "libtorch.so", "libtorch_cpu.so", "libtorch_python.so")
_RUN_PATH_OPTIONS = ("-rpath", "--rpath", "-R")
_GUESSED_DEPTHS = range(4)


def is_forbidden(folder: str, context: Context) -> bool:
    inside_ours = any((folder + "/").startswith(root + "/") for root in context.view["stores"])
    return inside_ours or "stubs" in folder.split("/")


class RunPathFilter:
    """Removes views and stubs folders from run paths, as linker options go by one at a time."""

    def __init__(self, context: Context, changes: list[str]) -> None:
        self._context = context
        self._changes = changes
        self._awaits_folder = False

    def __call__(self, listed: str) -> str:
        """Filter one comma-separated list; a bare -rpath is held back until its folder comes."""
        kept = []
        for option in listed.split(","):
            name, _, folders = option.partition("=")
            if self._awaits_folder:
                self._awaits_folder = False
                kept += self._run_path(option)
            elif option in _RUN_PATH_OPTIONS:
                self._awaits_folder = True
            elif name in _RUN_PATH_OPTIONS:
                kept += self._run_path(folders)
            else:
                kept.append(option)
        return ",".join(kept)

    def _run_path(self, folders: str) -> list[str]:
        allowed = [name for name in folders.split(":") if not is_forbidden(name, self._context)]
        if allowed != folders.split(":"):
            self._changes.append("removed a view or stubs folder from a run path")
        return [f"-rpath={':'.join(allowed)}"] if allowed else []


def run_paths(libraries: list[str], folders: list[str], output: str, context: Context) -> list[str]:
    """The run path for a link of `libraries` (names for -l, or files) searched in `folders`."""
    view = context.view
    searched = [*folders, *filter(None, os.environ.get("LIBRARY_PATH", "").split(":"))]
    files = [file for name in libraries if (file := _locate(name, searched))]
    with_torch = any(os.path.basename(file) in _TORCH_LIBRARIES for file in files)
    loader_only = context.build.get("module_libraries", [])
    homes = []
    for file in files:
        folder, name = os.path.split(file)
        if is_forbidden(folder, context):
            # torch loads its own copy of a library, so a torch extension must lead to that one.
            home = with_torch and view["torch_homes"].get(name)
            homes.append(home or view["homes"].get(name))
        elif name in _TORCH_LIBRARIES or os.path.normpath(folder) in loader_only:
            homes.append(folder)
    homes += view["compiler_homes"]
    wanted = [home for home in dict.fromkeys(homes) if home]
    return [path for home in wanted for path in _as_installed(home, output, context)]


def _locate(library: str, folders: list[str]) -> str | None:
    if "/" in library:
        return os.path.abspath(library) if ".so" in os.path.basename(library) else None
    name = library[1:] if library.startswith(":") else f"lib{library}.so"
    for folder in folders:
        if os.path.exists(os.path.join(folder, name)):
            return os.path.abspath(os.path.join(folder, name))
    return None


def _as_installed(home: str, output: str, context: Context) -> list[str]:
    """In a wheel, the environment's own packages are reached from $ORIGIN."""
    site = context.build.get("wheel_site")
    if not site or not home.startswith(site + "/"):
        return [home]
    parts = os.path.abspath(output).split("/")
    roots = [index for index, part in enumerate(parts) if part.startswith("lib.linux-")]
    # Only setuptools' build folder tells how deep in site-packages the binary will lie.
    depths = [len(parts) - roots[-1] - 2] if roots else _GUESSED_DEPTHS
    return [f"$ORIGIN/{'../' * depth}{home[len(site) + 1 :]}" for depth in depths]
