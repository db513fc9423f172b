"""Loads the NVIDIA libraries that cudabuild chose for a package, just before it is imported.

cudabuild copies this file into site-packages, where a .pth file starts it. The first library of a
name that a process loads is the one that all of it uses, whatever LD_LIBRARY_PATH or a run path
says. To undo it all, delete `cudabuild-libraries*` and `_cudabuild_libraries_*` there.

It runs at every start of any Python from 3.8 on, so it imports nothing until it is needed.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

FOLDER = "cudabuild-libraries"
MANIFEST = "preloads.json"
FORMAT = 1


def read_entries(site: str) -> "list[dict[str, Any]]":
    """Give the entries of a site-packages folder. Paths in them start at that folder."""
    import json

    with open(os.path.join(site, FOLDER, MANIFEST), encoding="utf-8") as file:
        manifest = json.load(file)
    return list(manifest["entries"]) if manifest["format"] == FORMAT else []


def files_to_load(site: str, modules: "set[str]") -> "list[str]":
    """Give the libraries that importing these top-level modules loads, each name once."""
    files: dict[str, str] = {}
    for entry in read_entries(site):
        # Once the package, torch or the replaced wheel changes, our choice may be the older one.
        holds = all(os.path.exists(os.path.join(site, path)) for path in entry["while_present"])
        if holds and modules.intersection(entry["before"]):
            for path in entry["load"]:
                if os.path.exists(os.path.join(site, path)):
                    files.setdefault(os.path.basename(path), os.path.join(site, path))
    return list(files.values())


class _ImportWatcher:
    """A finder that finds nothing: it only learns of an import before it happens."""

    def __init__(self, modules: "set[str]") -> None:
        self._waiting_for = modules

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name not in self._waiting_for:
            return
        self._waiting_for.discard(name)
        try:
            import ctypes

            for file in files_to_load(os.path.dirname(os.path.abspath(__file__)), {name}):
                ctypes.CDLL(file, mode=ctypes.RTLD_GLOBAL)
        except (ImportError, OSError, ValueError, KeyError) as error:
            print(f"cudabuild: cannot load the libraries for {name}: {error}", file=sys.stderr)


def watch(*modules: str) -> None:
    sys.meta_path.insert(0, _ImportWatcher(set(modules)))
