"""A configured build folder remembers its view, which may no longer be the one in force."""

from __future__ import annotations

import os

from .inputs import ViewFacts, read_view
from .search_paths import is_inside

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

VIEW_VARIABLE = "CUDABUILD_SHIM_VIEW"  # the view of the toolchain that is in force


def view_in_force(own: ViewFacts, environ: Mapping[str, str]) -> ViewFacts:
    folder = environ.get(VIEW_VARIABLE, own.folder)
    try:
        return own if folder == own.folder else read_view(folder)
    except (OSError, ValueError, TypeError):  # gone, or of a later release
        return own


def describe_conflict(remembered: ViewFacts, current: ViewFacts) -> str:
    """Name what the two take from different places. What only one of them has is no conflict."""
    old, new = _places(remembered), _places(current)
    differing = [name for name in old if new.get(name, old[name]) != old[name]]
    # Only a build that is known to be for torch prefers torch's copy of a library.
    of_torch = [*remembered.torch_homes.values(), *current.torch_homes.values()]
    differing = [
        name
        for name in differing
        if not any(is_inside(home, (old[name], new[name])) for home in of_torch)
    ]
    if not differing:
        return ""
    name = differing[0]
    return f"configured with the {name} in {old[name]}, but now {new[name]} is chosen"


def _places(view: ViewFacts) -> dict[str, str]:
    places = {}
    for role, title in (("cxx", "C++ compiler"), ("cc", "C compiler")):
        if command := view.compilers.get(role):
            places[title] = os.path.realpath(command[0])
    # After the compilers, each component has "NAME VERSION" and then its folder.
    components = view.identity[len(view.compilers) :]
    for title, folder in zip(components[::2], components[1::2]):
        places[title.split()[0]] = folder
    return places
