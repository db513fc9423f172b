"""Wheels that were built before: `wheels-v1/KEY/VARIANT/` holds one, beside its `entry.json`."""

from __future__ import annotations

import hashlib
import logging
import os
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from .._core.files import Table
from .._core.log import logging_errors
from .._core.storage import digest, read_json, try_write_json
from .._runtime.execute.cache_key import cpu_identity

_log = logging.getLogger(__name__)
FOLDER = "wheels-v1"


def _checksum(path: Path) -> str:
    total = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            total.update(block)
    return total.hexdigest()


class WheelCache:
    def __init__(self, own: Path, shared: Sequence[str], installed: Mapping[str, str]) -> None:
        self._own = own / FOLDER
        self._folders = [self._own, *(Path(folder, FOLDER) for folder in shared)]
        self._installed = installed

    def find(self, key: str, config: Table | None = None) -> Path | None:
        """With no `config`, any wheel of that key will do."""
        for folder in self._folders:
            with logging_errors(_log, f"reading {folder}", OSError):
                for path in sorted((folder / key).glob("[!.]*/entry.json")):
                    with logging_errors(_log, f"reading {path}", OSError, KeyError, TypeError):
                        entry = read_json(path)
                        wheel: Path = path.with_name(entry["wheel"])
                        if self._fits(entry, config) and _checksum(wheel) == entry["sha256"]:
                            if os.access(path, os.W_OK):
                                os.utime(path)  # pruning goes by the last use
                            return wheel
        return None

    def _fits(self, entry: Table, config: Table | None) -> bool:
        same_packages = all(self._installed.get(n) == v for n, v in entry["packages"].items())
        same_cpu = entry["cpu"] in (None, digest(cpu_identity()))
        return same_packages and same_cpu and (config is None or digest(config) == entry["config"])

    def store(
        self, key: str, wheel: Path, config: Table, used: Sequence[str], is_for_this_cpu: bool
    ) -> None:
        """`used`: the installed distributions that the build imported."""
        conditions = {
            "config": digest(config),
            "packages": {name: self._installed[name] for name in used if name in self._installed},
            "cpu": digest(cpu_identity()) if is_for_this_cpu else None,
        }
        final = self._own / key / digest(conditions)[:12]
        partial = final.with_name(f".{os.urandom(4).hex()}")
        with logging_errors(_log, f"storing {wheel.name}", OSError):
            partial.mkdir(parents=True)
            shutil.copyfile(wheel, partial / wheel.name)
            entry = {"format": 1, "wheel": wheel.name, "sha256": _checksum(wheel), **conditions}
            if try_write_json(partial / "entry.json", entry):
                shutil.rmtree(final, ignore_errors=True)
                partial.rename(final)
        shutil.rmtree(partial, ignore_errors=True)
