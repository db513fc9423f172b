"""Distributions installed in the target, read from their files."""

from __future__ import annotations

import csv
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

from .._recipes import canonical
from .._storage import read_json
from .._textfile import peek

STAMP_FILE = "cudabuild.json"
_LARGEST_RECORD = 64 << 20


def direct_requirement(name: str, direct_url: dict[str, Any]) -> str:
    """Give `name @ url` for a PEP 610 record, with its commit and subfolder."""
    url, vcs = direct_url["url"], direct_url.get("vcs_info")
    if vcs:
        url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
    if "subdirectory" in direct_url:
        url += f"#subdirectory={direct_url['subdirectory']}"
    return f"{name} @ {url}"


class Distribution(NamedTuple):
    name: str
    version: str
    info: Path

    @property
    def site(self) -> Path:
        return self.info.parent

    @property
    def pin(self) -> str:
        return f"{self.name}=={self.version.partition('+')[0]}"

    @property
    def requires(self) -> list[str]:
        header = peek(self.info / "METADATA").partition("\n\n")[0]
        return re.findall(r"^Requires-Dist: *(.+)", header, re.MULTILINE)

    @property
    def required_names(self) -> set[str]:
        """What it needs with no extra asked for."""
        plain = (text for text in self.requires if "extra" not in text.partition(";")[2])
        return {canonical(re.split(r"[^\w.-]", text)[0]) for text in plain}

    def _recorded_paths(self, containing: str) -> list[str]:
        lines = peek(self.info / "RECORD", _LARGEST_RECORD).splitlines()
        return [row[0] for row in csv.reader(line for line in lines if containing in line) if row]

    @property
    def shared_library_files(self) -> list[Path]:
        paths = self._recorded_paths(".so")
        return [self.site / path for path in paths if re.search(r"\.so(\.\d+)*$", path)]

    @property
    def top_level_modules(self) -> list[str]:
        """The names by which it is imported, packages first."""
        paths = [path for path in self._recorded_paths("") if path.endswith((".py", ".so"))]
        tops = [path.partition("/")[0] for path in paths if "/" in path]
        tops += [path.partition(".")[0] for path in paths if "/" not in path]
        tops += peek(self.info / "top_level.txt").split()
        return [name for name in dict.fromkeys(tops) if name.isidentifier() and name[:2] != "__"]

    @property
    def stamp(self) -> dict[str, Any]:
        """What we noted in it when we built it; empty if we did not."""
        noted = read_json(self.info / STAMP_FILE)
        return noted if isinstance(noted, dict) else {}

    @property
    def direct_url(self) -> dict[str, Any]:
        noted = read_json(self.info / "direct_url.json")
        return noted if isinstance(noted, dict) and "url" in noted else {}

    @property
    def direct_requirement(self) -> str:
        """`name @ url`; empty for a package that was found by its name."""
        return direct_requirement(self.name, self.direct_url) if self.direct_url else ""

    @property
    def is_from_wheel_file(self) -> bool:
        return str(self.direct_url.get("url", "")).endswith(".whl")

    @property
    def source_folder(self) -> Path | None:
        noted = self.direct_url
        if "dir_info" not in noted:
            return None
        return Path(unquote(urlsplit(noted["url"]).path), noted.get("subdirectory", ""))

    @property
    def editable_folder(self) -> Path | None:
        return self.source_folder if self.direct_url.get("dir_info", {}).get("editable") else None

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
