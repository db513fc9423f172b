"""Look for headers wherever a compiler may have, also where it found none."""

from __future__ import annotations

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator, Mapping, Sequence

PRECOMPILED_ENDINGS = (".gch", ".pch")


def find_candidates(
    folders: Sequence[str], names: Sequence[str], names_beside: Mapping[str, Sequence[str]]
) -> list[tuple[str, str]]:
    """Return the name and path of each file that a search could have met, in a fixed order.

    `names` are looked for in all `folders`. `names_beside` has more for single folders.
    """
    listings = _Listings()
    everywhere = _group_by_subfolder(names)
    found: list[tuple[str, str]] = []
    for folder in folders:
        found += listings.find(folder, everywhere)
    for folder, local_names in names_beside.items():
        found += listings.find(folder, _group_by_subfolder(local_names))
    return found


def _group_by_subfolder(names: Iterable[str]) -> dict[str, set[str]]:
    groups: dict[str, set[str]] = {}
    for name in names:
        subfolder, slash, base = name.rpartition("/")
        groups.setdefault(subfolder + slash, set()).add(base)
    return groups


class _Listings:
    """Lists each folder once: that takes far fewer calls than asking for each name."""

    def __init__(self) -> None:
        self._known: dict[str, frozenset[str]] = {}
        self._precompiled: dict[str, list[str]] = {}

    def find(self, folder: str, groups: Mapping[str, set[str]]) -> Iterator[tuple[str, str]]:
        for subfolder, bases in groups.items():
            top = subfolder.partition("/")[0]
            if top in ("", ".", "..") or top in self._list(os.path.join(folder, "")):
                parent = os.path.join(folder, subfolder)
                found = bases & self._list(parent)
                found.update(name for name in self._precompiled[parent] if name[:-4] in bases)
                for base in sorted(found):
                    yield subfolder + base, parent + base

    def _list(self, folder: str) -> frozenset[str]:
        if folder not in self._known:
            names = _list_folder(folder)
            self._known[folder] = frozenset(names)
            self._precompiled[folder] = []
            if "ch/" in "/".join([*names, ""]):  # rare, and far quicker to rule out in one piece
                self._precompiled[folder] = [n for n in names if n.endswith(PRECOMPILED_ENDINGS)]
        return self._known[folder]


def _list_folder(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except (FileNotFoundError, NotADirectoryError):
        return []
    except PermissionError:
        if os.access(folder, os.X_OK):  # the compiler can open what we cannot list
            raise
        return []
