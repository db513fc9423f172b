"""Distributions installed in the target, read from their files."""

from __future__ import annotations

import csv
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from .._recipes import canonical
from .._storage import read_json
from .._textfile import peek

STAMP_FILE = "cudabuild.json"


class Distribution(NamedTuple):
    name: str
    version: str
    info: Path

    @property
    def requires(self) -> list[str]:
        header = peek(self.info / "METADATA").partition("\n\n")[0]
        return re.findall(r"^Requires-Dist: *(.+)", header, re.MULTILINE)

    @property
    def files(self) -> list[Path]:
        rows = csv.reader(peek(self.info / "RECORD", 64 << 20).splitlines())
        return [self.info.parent / row[0] for row in rows if row]

    @property
    def stamp(self) -> dict[str, Any]:
        """What we noted in it when we built it; empty if we did not."""
        noted = read_json(self.info / STAMP_FILE)
        return noted if isinstance(noted, dict) else {}

    @property
    def origin(self) -> dict[str, Any]:
        noted = read_json(self.info / "direct_url.json")
        return noted if isinstance(noted, dict) else {}

    @property
    def is_built_locally(self) -> bool:
        return re.search(r"^Tag: .*-linux_", peek(self.info / "WHEEL"), re.MULTILINE) is not None


def distributions(path: Iterable[Path]) -> dict[str, Distribution]:
    found: dict[str, Distribution] = {}
    for folder in path:
        try:
            names = sorted(os.listdir(folder))
        except OSError:
            continue
        for entry in names:
            if entry.endswith((".dist-info", ".egg-info")):
                name, version, *_ = [*entry.rpartition(".")[0].split("-"), ""]
                key = canonical(name)
                found.setdefault(key, Distribution(key, version, folder / entry))
    return found
