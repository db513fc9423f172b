"""A CMake build folder keeps the compilers and the architectures that it first saw."""

from __future__ import annotations

import os
import re

from ..rewrite.inputs import ViewFacts, read_view
from ..rewrite.remembered import describe_conflict, find_moved

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

# "stated LIST" or "found LIST", where CUDAARCHS is ours and not the user's.
ARCHS_VARIABLE = "CUDABUILD_SHIM_ARCHS"
CACHE = "CMakeCache.txt"
_OUR_ARCHS = "CMakeFiles/cudabuild-architectures"
# With this comment the value came from CUDAARCHS; -D leaves another (CMake 3.20 and later).
_FROM_VARIABLE = r"(?m)^(//CUDA architectures\nCMAKE_CUDA_ARCHITECTURES:STRING=)(.*)$"
_SHIM = r"(?m)^CMAKE_\w+_COMPILER:\w+=(.*/views/[0-9a-f]+)/(?:bin|host/\w+)/[^/\n]+$"


def find_conflict(folder: str, view: ViewFacts) -> tuple[str, str] | None:
    """Give the cause and the fix, if the folder cannot be built with this view's toolchain."""
    cache = _read(os.path.join(folder, CACHE))
    for remembered in set(re.findall(_SHIM, cache)) - {view.folder}:
        try:
            moved = find_moved(read_view(remembered), view)
            conflict = describe_conflict(moved, cache, "\nCMAKE_CUDA_COMPILER:" in cache)
        except TypeError:  # of another release: see `describe_foreign_view`
            continue
        except (OSError, ValueError):
            conflict = f"configured with the toolkit view {remembered}, which is gone or damaged"
        if conflict:
            return f"{folder} was {conflict}", _configure_afresh(folder)
    return None


def describe_foreign_view(folder: str) -> str:
    """The shims of another release still build, but with the toolchain that they were made for."""
    for remembered in set(re.findall(_SHIM, _read(os.path.join(folder, CACHE)))):
        try:
            read_view(remembered)
        except TypeError:
            return f"{folder} keeps the toolchain that another release of cudabuild gave it"
    return ""


def _configure_afresh(folder: str) -> str:
    import shlex

    remove = ["rm", "-r", os.path.join(folder, CACHE), os.path.join(folder, "CMakeFiles")]
    return f"{shlex.join(remove)}  # then run your cmake command again, behind cudabuild"


def note_architectures(environ: Mapping[str, str]) -> None:
    """In CMake's first test of nvcc: note that the architectures which it is given are ours."""
    folder, found, _ = os.getcwd().rpartition("/CMakeFiles/")
    if found and (ours := _our_architectures(environ)):
        with open(os.path.join(folder, _OUR_ARCHS), "w", encoding="utf-8") as file:
            file.write(ours)


def follow_architectures(folder: str, environ: Mapping[str, str]) -> str:
    """Give the folder the stated architectures in place of our earlier ones. Returns the news."""
    path, wanted = os.path.join(folder, CACHE), _our_architectures(environ)
    cache = _read(path)
    kept = re.search(_FROM_VARIABLE, cache)
    if not kept or not wanted or kept[2] == wanted:
        return ""
    is_stated = environ[ARCHS_VARIABLE].startswith("stated")
    if not is_stated or _read(os.path.join(folder, _OUR_ARCHS)) != kept[2]:
        return f"{folder} keeps the architectures that it was configured for: {kept[2]}"
    # CMake's own rules notice the newer cache, and generate the commands again.
    _write(path, cache[: kept.start(2)] + wanted + cache[kept.end(2) :])
    _write(os.path.join(folder, _OUR_ARCHS), wanted)
    return f"changed CMAKE_CUDA_ARCHITECTURES in {folder} from {kept[2]} to {wanted}"


def _our_architectures(environ: Mapping[str, str]) -> str:
    ours = environ.get(ARCHS_VARIABLE, "").partition(" ")[2]
    return ours if ours == environ.get("CUDAARCHS") else ""


def _read(path: str) -> str:
    try:
        with open(path, encoding="utf-8", errors="surrogateescape") as file:
            return file.read()
    except FileNotFoundError:
        return ""


def _write(path: str, text: str) -> None:
    with open(f"{path}.{os.getpid()}", "w", encoding="utf-8", errors="surrogateescape") as file:
        file.write(text)
    os.replace(file.name, path)
