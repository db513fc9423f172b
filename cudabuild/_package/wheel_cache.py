"""Wheels that were built before: `wheels-v1/KEY/VARIANT/` holds one, beside its `entry.json`."""

from __future__ import annotations

import hashlib
import logging
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from .._core.log import logging_errors
from .._core.storage import digest, read_json, try_write_json

_log = logging.getLogger(__name__)
FOLDER = "wheels-v1"
_FORMAT = 2  # an entry of format 1 does not say what its build read, and is never served


def _checksum(path: Path) -> str:
    total = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            total.update(block)
    return total.hexdigest()


class Entry(NamedTuple):
    wheel: Path
    sha256: str
    config: str  # a digest of its config settings
    inputs: Mapping[str, str]  # the state of each, as `wheel_inputs` tells it

    def take(self) -> Path | None:
        """Give the wheel, unless it is damaged."""
        with logging_errors(_log, f"reading {self.wheel}", OSError):
            if _checksum(self.wheel) == self.sha256:
                if os.access(self.wheel.with_name("entry.json"), os.W_OK):
                    os.utime(self.wheel.with_name("entry.json"))  # pruning goes by the last use
                return self.wheel
        return None


class WheelCache:
    def __init__(self, own: Path, shared: Sequence[str]) -> None:
        self._own = own / FOLDER
        self._folders = [self._own, *(Path(folder, FOLDER) for folder in shared)]

    def entries(self, key: str) -> Iterator[Entry]:
        for folder in self._folders:
            with logging_errors(_log, f"reading {folder}", OSError):
                for path in sorted((folder / key).glob("[!.]*/entry.json")):
                    with logging_errors(_log, f"reading {path}", KeyError, TypeError, ValueError):
                        stored = read_json(path)
                        if stored["format"] == _FORMAT:
                            wheel, inputs = path.with_name(stored["wheel"]), dict(stored["inputs"])
                            yield Entry(wheel, stored["sha256"], stored["config"], inputs)

    def store(self, key: str, wheel: Path, config: str, inputs: Mapping[str, str]) -> None:
        final = self._own / key / digest([config, inputs])[:12]
        partial = final.with_name(f".{os.urandom(4).hex()}")
        with logging_errors(_log, f"storing {wheel.name}", OSError):
            partial.mkdir(parents=True)
            shutil.copyfile(wheel, partial / wheel.name)
            entry = {"format": _FORMAT, "wheel": wheel.name, "sha256": _checksum(wheel)}
            if try_write_json(
                partial / "entry.json", {**entry, "config": config, "inputs": inputs}
            ):
                shutil.rmtree(final, ignore_errors=True)
                partial.rename(final)
        shutil.rmtree(partial, ignore_errors=True)
