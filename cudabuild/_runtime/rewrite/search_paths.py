"""Rank a view's headers and libraries below the user's, and above the system's."""

from __future__ import annotations

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping, Sequence

TARGET = f"targets/{os.uname().machine}-linux"
# What the toolkit itself has. These keep the rank that the toolkit has in a plain build.
TOOLKIT_HEADERS = f"{TARGET}/include"
TOOLKIT_LIBRARIES = f"{TARGET}/lib"
# Every header once more, in a folder that no build names: gcc and CMake drop a -I for a folder
# that is searched anyway.
LAST_HEADERS = "host/include"
# gcc searches ENTRY/../lib (or lib64) for each entry of LIBRARY_PATH, then the system's folders,
# and only then the entries themselves. So lib64 would beat a user's folder of another name even
# from the end of the list. This copy of it has no such neighbour, and comes last of all.
LAST_LIBRARIES = "host/libraries"
STUBS = "lib64/stubs"

HEADER_VARIABLES = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH")
_ON_LIBRARY_PATH = ("lib64", TOOLKIT_LIBRARIES, LAST_LIBRARIES, STUBS)


def split(value: str) -> list[str]:
    """Give a search path's entries. An empty one stands for the current folder, so it stays."""
    return value.split(":") if value else []


def is_inside(path: str, folders: Iterable[str]) -> bool:
    return any((path + "/").startswith(folder + "/") for folder in folders)


def for_headers(
    environ: Mapping[str, str], view: str, stores: Sequence[str], after_system: Sequence[str]
) -> tuple[dict[str, str], list[str]]:
    """Give the environment with the view's headers last, and the words to add to the line.

    `after_system` are the line's -idirafter folders, below which only another -idirafter ranks.
    """
    ours = f"{view}/{LAST_HEADERS}"
    gives_way = any(_list_names(folder) & _list_names(ours) for folder in after_system)
    changed = dict(environ)
    for variable in HEADER_VARIABLES:
        listed = split(changed.pop(variable, ""))
        of_views = [e for e in listed if e.endswith(LAST_HEADERS) and is_inside(e, stores)]
        entries = [entry for entry in listed if entry not in of_views]
        if not gives_way:
            entries += dict.fromkeys([ours, *of_views])
        if entries:
            changed[variable] = ":".join(entries)
    return changed, ["-idirafter", ours] if gives_way else []


def toolkit_headers_for(folder: str, view: str) -> str:
    """$CUDA_HOME/include on a line means the toolkit, and must not bring all else to its rank."""
    toolkit = f"{view}/{TOOLKIT_HEADERS}"
    is_merged = folder.startswith(view) and os.path.normpath(folder) in (
        f"{view}/include",
        f"{view}/extras/CUPTI/include",
    )
    return toolkit if is_merged and os.path.isdir(toolkit) else folder


def toolkit_libraries_for(folder: str, view: str, others: Sequence[str]) -> str:
    """The same for $CUDA_HOME/lib64, where that would hide a library in one of `others`."""
    if os.path.normpath(folder) not in (f"{view}/lib64", f"{view}/lib"):
        return folder
    if not hides_library(others, _view_libraries(view)):
        return folder
    return f"{view}/{TOOLKIT_LIBRARIES}"


def for_libraries(environ: Mapping[str, str], view: str) -> dict[str, str]:
    """Give the environment with the view's libraries last on LIBRARY_PATH."""
    own = [f"{view}/{name}" for name in _ON_LIBRARY_PATH]
    users = [entry for entry in split(environ.get("LIBRARY_PATH", "")) if entry not in own]
    ours = library_folders(view, users, _view_libraries(view) if users else {})
    return {**environ, "LIBRARY_PATH": ":".join([*users, *ours])}


def library_folders(view: str, users: Sequence[str], libraries: Mapping[str, str]) -> list[str]:
    """Give the entries for LIBRARY_PATH after the user's. `libraries`: the view's, by name."""
    if hides_library(users, libraries):
        return [f"{view}/{LAST_LIBRARIES}", f"{view}/{STUBS}"]
    return [f"{view}/{name}" for name in ("lib64", TOOLKIT_LIBRARIES, STUBS)]


def hides_library(folders: Sequence[str], libraries: Mapping[str, str]) -> bool:
    """Does one of the folders have its own copy of one of `libraries`, shared or static?"""
    stems = {os.path.splitext(name)[0] for name in libraries if name.endswith((".so", ".a"))}
    for folder in folders:
        if os.path.basename(folder.rstrip("/")) == "stubs" and os.path.exists(
            os.path.join(folder, "libcuda.so")
        ):
            continue  # a toolkit's stand-ins for its own libraries
        names = _list_names(folder)
        for stem in stems:
            name = f"{stem}.so" if f"{stem}.so" in names else f"{stem}.a"
            if name in names and not _is_same(os.path.join(folder, name), libraries.get(name)):
                return True
    return False


def _view_libraries(view: str) -> dict[str, str]:
    return {name: f"{view}/lib64/{name}" for name in _list_names(f"{view}/lib64")}


def _is_same(path: str, other: str | None) -> bool:
    try:
        return other is not None and os.path.samefile(path, other)
    except OSError:  # a link that leads nowhere hides nothing
        return True


def _list_names(folder: str) -> set[str]:
    try:
        return set(os.listdir(folder or "."))
    except OSError:  # compilers pass over such a folder too
        return set()
