"""Wheels that were built before: `wheels-v1/NAME-KEY/VARIANT/` has one, and its `entry.json`."""

from __future__ import annotations

import hashlib
import logging
import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from .._core.group_cache import WHEELS_FOLDER
from .._core.log import logging_errors
from .._core.storage import digest, read_json, try_write_json
from .._runtime.execute.group_modes import Modes

_log = logging.getLogger(__name__)
_FORMAT = 3  # an earlier entry does not say all that its build read, and is never served
_ENTRY = "entry.json"


def _checksum(path: Path) -> str:
    total = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            total.update(block)
    return total.hexdigest()


def _folder_name(package: str, key: str) -> str:
    return re.sub(r"\W", "_", package)[:100] + f"-{key}"


class Entry(NamedTuple):
    wheel: Path
    sha256: str
    facts: Mapping[str, str]  # of which its key is the digest
    config: str  # a digest of its config settings
    inputs: Mapping[str, str]  # the state of each, as `wheel_inputs` tells it

    @property
    def file(self) -> Path:
        """Its time is that of the last use, by which pruning goes."""
        return self.wheel.with_name(_ENTRY)

    def take(self, into: Path) -> Path | None:
        """Give a copy of the wheel, unless it is damaged. A colleague may prune it at any time."""
        with logging_errors(_log, f"reading {self.wheel}", OSError):
            copy = Path(shutil.copyfile(self.wheel, into / self.wheel.name))
            if _checksum(copy) == self.sha256:
                if os.access(self.file, os.W_OK):
                    os.utime(self.file)
                return copy
        return None


class WheelCache:
    def __init__(self, own: Path, shared: Sequence[str]) -> None:
        self._own = own / WHEELS_FOLDER
        self._folders = [self._own, *(Path(folder, WHEELS_FOLDER) for folder in shared)]

    def entries(self, package: str = "", key: str = "*") -> Iterator[Entry]:
        """Yield those of one key, of one package, or all."""
        pattern = f"{_folder_name(package, key) if package else '*'}/[!.]*/{_ENTRY}"
        for folder in dict.fromkeys(self._folders):
            with logging_errors(_log, f"reading {folder}", OSError):
                for path in sorted(folder.glob(pattern)):
                    with logging_errors(_log, f"reading {path}", KeyError, TypeError, ValueError):
                        stored = read_json(path)
                        if stored["format"] == _FORMAT:
                            wheel, config = path.with_name(stored["wheel"]), stored["config"]
                            facts, inputs = _texts(stored["facts"]), _texts(stored["inputs"])
                            yield Entry(wheel, stored["sha256"], facts, config, inputs)

    def store(
        self,
        package: str,
        wheel: Path,
        facts: Mapping[str, str],
        config: str,
        inputs: Mapping[str, str],
    ) -> None:
        final = self._own / _folder_name(package, digest(facts)) / digest([config, inputs])[:12]
        partial, modes = final.with_name(f".{os.urandom(4).hex()}"), Modes(str(self._own))
        with logging_errors(_log, f"storing {wheel.name}", OSError):
            modes.make_folder(str(partial))
            shutil.copyfile(wheel, partial / wheel.name)
            entry = {"format": _FORMAT, "wheel": wheel.name, "sha256": _checksum(wheel)}
            entry |= {"facts": facts, "config": config, "inputs": inputs}
            if try_write_json(partial / _ENTRY, entry):
                for file in partial.iterdir():
                    modes.share(str(file))
                shutil.rmtree(final, ignore_errors=True)
                partial.rename(final)
        shutil.rmtree(partial, ignore_errors=True)


def _texts(table: object) -> dict[str, str]:
    if not (isinstance(table, dict) and all(isinstance(text, str) for text in table.values())):
        raise TypeError("it is no table of texts")
    return table
