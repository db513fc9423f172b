"""A configured build folder remembers its view, which may no longer be the one in force."""

from __future__ import annotations

import os

from .inputs import ViewFacts, read_view
from .search_paths import is_inside

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

VIEW_VARIABLE = "CUDABUILD_SHIM_VIEW"  # the view of the toolchain that is in force
_COMPILERS = {"cxx": "C++ compiler", "cc": "C compiler"}


def view_in_force(own: ViewFacts, environ: Mapping[str, str]) -> ViewFacts:
    folder = environ.get(VIEW_VARIABLE, own.folder)
    try:
        return own if folder == own.folder else read_view(folder)
    except (OSError, ValueError, TypeError):  # gone, or of a later release
        return own


def find_moved(remembered: ViewFacts, current: ViewFacts) -> dict[str, tuple[str, str]]:
    """Give the old and the new place of what the two views take from different places."""
    if remembered.folder == current.folder:
        return {}
    old, new = _places(remembered), _places(current)
    moved = {name: (old[name], new[name]) for name in old if new.get(name, old[name]) != old[name]}
    # Only a build that is known to be for torch prefers torch's copy of a library.
    of_torch = [*remembered.torch_homes.values(), *current.torch_homes.values()]
    return {
        name: places
        for name, places in moved.items()
        if not any(is_inside(home, places) for home in of_torch)
    }


def describe_conflict(moved: dict[str, tuple[str, str]], configured: str, has_nvcc: bool) -> str:
    """Name what has moved, if the present view cannot simply stand in for the remembered one.

    It cannot for a compiler, whose traits were tested, nor for a folder that the `configured`
    text names.
    """
    for name, (old, new) in moved.items():
        is_compiler = name in _COMPILERS.values() or (name == "cuda" and has_nvcc)
        if is_compiler or f"{old}/" in configured:
            return f"configured with the {name} in {old}, but now {new} is chosen"
    return ""


def with_view_replaced(words: list[str], former: str, view: str) -> list[str]:
    return [word.replace(former, view) for word in words] if former else words


def _places(view: ViewFacts) -> dict[str, str]:
    places = {}
    for role, title in _COMPILERS.items():
        if command := view.compilers.get(role):
            places[title] = os.path.realpath(command[0])
    # After the compilers, each component has "NAME VERSION" and then its folder.
    components = view.identity[len(view.compilers) :]
    for title, folder in zip(components[::2], components[1::2]):
        places[title.split()[0]] = folder
    return places
