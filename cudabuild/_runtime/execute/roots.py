"""Stable names for the folders that differ between two builds of the same thing."""

from __future__ import annotations

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

OWN_ROOTS = ("src", "cwd", "temp")  # those of the project itself


class Roots:
    def __init__(self, folders: Mapping[str, str]) -> None:
        self.folders = dict(folders)
        self.longest_first = sorted(folders.items(), key=lambda item: -len(item[1]))

    @classmethod
    def of_this_compile(cls, of_build: Mapping[str, str], view_folder: str) -> Roots:
        folders = {**of_build, "view": view_folder}
        source = folders.get("src")
        cwd = os.getcwd()
        # setuptools names it for the Python's version, and in an editable build at random.
        if os.path.basename(cwd).startswith("temp.linux-") or cwd.endswith(".build-temp"):
            folders["temp"] = cwd
        elif not source or not (cwd + "/").startswith(source + "/"):
            folders["cwd"] = cwd
        return cls({name: folder for name, folder in folders.items() if folder != "/"})

    def name_of(self, path: str) -> str:
        """Return the name of the innermost root that a path is spelt with, or an empty string."""
        for name, folder in self.longest_first:
            if path.startswith(folder) and path[len(folder) : len(folder) + 1] in ("", "/"):
                return name
        return ""

    def stable(self, path: str) -> str:
        """Return `@src/a.h` for a path under a root, and any other path as it is."""
        name = self.name_of(path)
        if name:
            return f"@{name}{path[len(self.folders[name]) :]}"
        return f"@{path}" if path.startswith("@") else path

    def actual(self, stable: str) -> str:
        """Undo `stable`. Raises KeyError for a root that this build does not have."""
        if stable.startswith("@") and not stable.startswith("@@"):
            name, slash, rest = stable[1:].partition("/")
            return self.folders[name] + slash + rest
        return stable.removeprefix("@")
