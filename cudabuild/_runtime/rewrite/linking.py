"""Run paths: a binary finds its libraries with no module loaded, and never through a view."""

from __future__ import annotations

import os

from .inputs import RewriteSettings, ViewFacts
from .search_paths import is_inside, split

OLD_NVTX = "nvToolsExt"
_TORCH_LIBRARIES = ("libc10.so", "libtorch.so", "libtorch_cpu.so", "libtorch_python.so")
_RUN_PATH_OPTIONS = ("-rpath", "--rpath", "-R")
_GUESSED_DEPTHS = range(4)


def _is_stand_in(folder: str, stores: list[str]) -> bool:
    """Do its libraries stand for others: is it in a view, a fetched toolkit or a stubs folder?"""
    return is_inside(folder, stores) or os.path.basename(folder) == "stubs"


class RunPathFilter:
    """Removes our own folders from run paths, as linker options go by one at a time."""

    def __init__(self, stores: list[str]) -> None:
        self.has_run_path = False
        self.removed: list[str] = []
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
        self.has_run_path = True
        folders = listed.split(":")
        # CMake ends a list so if it will replace it on installing, and must then find it whole.
        if not listed.endswith(":"):
            self.removed += [folder for folder in folders if is_inside(folder, self._stores)]
        allowed = [folder for folder in folders if folder not in self.removed]
        return [f"-rpath={':'.join(allowed)}"] if allowed else []


def run_paths_to_add(
    libraries: list[str],
    folders: list[str],
    output: str,
    given: RunPathFilter,
    view: ViewFacts,
    settings: RewriteSettings,
    environ: dict[str, str],
) -> tuple[list[str], list[str]]:
    """Return the user's run paths that the line must now spell out, and ours to follow them.

    `libraries` are names for -l, or files; `folders` are those of -L.
    """
    on_path = [os.path.abspath(folder) for folder in split(environ.get("LIBRARY_PATH", ""))]
    files = []
    for library in libraries:
        if file := _find_library(library, [*folders, *on_path]):
            folder, name = os.path.split(file)
            is_also_ours = folder in on_path and view.homes.get(name) == os.path.realpath(folder)
            files.append(os.path.join(view.folder, "lib64", name) if is_also_ours else file)
    if any(os.path.basename(path.rstrip("/")) in ("lib", "lib64") for path in given.removed):
        files.append(os.path.join(view.folder, "lib64/libcudart.so"))  # it may be for dlopen
    ours = _needed_run_paths(files, output, view, settings)
    # ld reads LD_RUN_PATH only for a line with no -rpath.
    is_needed = ours and not given.has_run_path and environ.get("LD_RUN_PATH")
    return [environ["LD_RUN_PATH"]] if is_needed else [], ours


def lacks_old_nvtx(
    libraries: list[str], folders: list[str], settings: RewriteSettings, environ: dict[str, str]
) -> bool:
    """Does the line ask for NVTX's library, which CUDA 12.9 dropped? Its headers now do all."""
    if OLD_NVTX not in libraries or not settings.buildable:  # which is empty with no repairs
        return False
    system = [f"/usr/{lib}" for lib in ("lib", "lib64", f"lib/{os.uname().machine}-linux-gnu")]
    searched = [*folders, *split(environ.get("LIBRARY_PATH", "")), *system, "/usr/local/lib"]
    files = (f"{folder}/lib{OLD_NVTX}.{ending}" for folder in searched for ending in ("so", "a"))
    return not any(map(os.path.exists, files))


def _find_library(library: str, folders: list[str]) -> str | None:
    if "/" in library:
        return os.path.abspath(library) if ".so" in os.path.basename(library) else None
    name = library[1:] if library.startswith(":") else f"lib{library}.so"
    for folder in folders:
        if os.path.exists(os.path.join(folder, name)):
            return os.path.abspath(os.path.join(folder, name))
        if os.path.exists(os.path.join(folder, f"lib{library}.a")):
            break
    return None


def _needed_run_paths(
    files: list[str], output: str, view: ViewFacts, settings: RewriteSettings
) -> list[str]:
    """Return the run paths through which `output` finds the library `files` once installed."""
    links_torch = any(os.path.basename(file) in _TORCH_LIBRARIES for file in files)
    homes = []
    for file in files:
        folder, name = os.path.split(file)
        if _is_stand_in(folder, view.stores):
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
