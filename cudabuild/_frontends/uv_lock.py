"""uv's lock file, and a stand-in for a project in which uv may write one."""

from __future__ import annotations

import os
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from .._core.files import read_toml


class LockedPackage(NamedTuple):
    name: str
    version: str
    dependencies: frozenset[str]  # those of its extras too


def read_packages(lock: Path) -> list[LockedPackage]:
    packages = []
    for entry in read_toml(lock).get("package", []) if lock.exists() else []:
        groups = [entry.get("dependencies", []), *entry.get("optional-dependencies", {}).values()]
        names = frozenset(item["name"] for group in groups for item in group)
        packages.append(LockedPackage(entry["name"], entry.get("version", ""), names))
    return packages


def with_dependencies(name: str, locked: Sequence[LockedPackage]) -> set[str]:
    found, pending = {name}, [name]
    for current in pending:
        for package in locked:
            if package.name == current:
                pending += package.dependencies - found
                found |= package.dependencies
    return found


class Mirror:
    """The file system as symlinks, with copies of the files that uv writes in some folders."""

    def __init__(self, top: Path, folders: Sequence[Path]) -> None:
        self._top = top
        opened = {parent for folder in folders for parent in (folder, *folder.parents)}
        for folder in sorted(opened):
            self.of(folder).mkdir(exist_ok=True)
            for entry in folder.iterdir() if os.access(folder, os.R_OK) else ():
                if entry.name in ("pyproject.toml", "uv.lock"):
                    shutil.copyfile(entry, self.of(entry))
                elif entry not in opened:
                    self.of(entry).symlink_to(entry)

    def of(self, path: Path) -> Path:
        return self._top / path.relative_to("/")
