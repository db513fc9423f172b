"""uv's lock file, and a stand-in for a project in which uv may write one."""

from __future__ import annotations

import logging
import os
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from .._core.errors import UserError
from .._core.files import read_toml
from .._core.log import logging_errors

_log = logging.getLogger(__name__)


class LockedPackage(NamedTuple):
    name: str
    version: str
    dependencies: frozenset[str]  # those of its extras too
    folder: str  # of a working tree, relative to the workspace
    is_remote_source: bool  # on this machine it may have to be built from an sdist or a clone


def read_packages(lock: Path) -> list[LockedPackage]:
    """Give none for a lock that is absent or damaged: uv says what is wrong with it."""
    with logging_errors(_log, f"reading {lock}", UserError, KeyError, TypeError, AttributeError):
        return _read_packages(lock)
    return []


def _read_packages(lock: Path) -> list[LockedPackage]:
    packages = []
    for entry in read_toml(lock).get("package", []):
        groups = [entry.get("dependencies", []), *entry.get("optional-dependencies", {}).values()]
        names = frozenset(item["name"] for group in groups for item in group)
        source, wheels = entry.get("source", {}), entry.get("wheels", [])
        folder = source.get("directory") or source.get("editable") or ""
        files = [wheel.get("url") or wheel.get("path") or "" for wheel in wheels]
        is_universal = any(file.endswith("-none-any.whl") for file in files)
        may_lack_wheel = not wheels or ("sdist" in entry and "torch" in names and not is_universal)
        is_remote_source = may_lack_wheel and not folder and "virtual" not in source
        version = entry.get("version", "")
        packages.append(LockedPackage(entry["name"], version, names, folder, is_remote_source))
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
