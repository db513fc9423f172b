"""Distributions installed in the target."""

from __future__ import annotations

import logging
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from .._core.files import read_start
from .._core.requirements import applies, canonical_name, parse_requirement, path_of_url
from .._core.storage import read_json

if TYPE_CHECKING:
    from packaging.requirements import Requirement

_log = logging.getLogger(__name__)
STAMP_FILE = "cudabuild.json"
_LARGEST_RECORD = 64 << 20


def direct_requirement(name: str, direct_url: Mapping[str, Any]) -> str:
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

    def requirements(
        self, markers: Mapping[str, str], extras: Iterable[str] = ()
    ) -> list[Requirement]:
        """Give what it needs with these extras."""
        every = self.declared_requirements
        return [one for one in every if any(applies(one, markers, e) for e in ("", *extras))]

    @property
    def declared_requirements(self) -> list[Requirement]:
        from importlib.metadata import PathDistribution  # slow to import

        try:
            texts = PathDistribution(self.info).requires or []
        except (OSError, ValueError, TypeError) as error:
            _log.warning("cannot read the metadata in %s: %r", self.info, error)
            return []
        return list(filter(None, map(parse_requirement, texts)))

    @property
    def required_names(self) -> set[str]:
        """What it needs with no extra asked for."""
        return {canonical_name(requirement.name) for requirement in self.requirements({})}

    def _recorded_paths(self, containing: str) -> list[str]:
        # Not importlib.metadata's `files`: from Python 3.12 on, that looks for each one on disk.
        import csv

        lines = read_start(self.info / "RECORD", _LARGEST_RECORD).splitlines()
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
        tops += read_start(self.info / "top_level.txt").split()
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
        return Path(path_of_url(noted["url"]), noted.get("subdirectory", ""))

    @property
    def editable_folder(self) -> Path | None:
        return self.source_folder if self.direct_url.get("dir_info", {}).get("editable") else None

    @property
    def is_built_locally(self) -> bool:
        return bool(re.search(r"^Tag: .*-linux_", read_start(self.info / "WHEEL"), re.MULTILINE))


def _list_metadata(path: Iterable[Path]) -> Iterator[tuple[str, str, Path]]:
    """Yield each name and version from the folders' names alone: on a cluster, reads are slow."""
    for folder in filter(os.path.isdir, path):
        try:
            entries = sorted(os.listdir(folder))
        except OSError as error:
            _log.debug("cannot list %s: %s", folder, error)
            continue
        for entry in entries:
            if entry.endswith((".dist-info", ".egg-info")):
                name, version, *_ = [*entry.rpartition(".")[0].split("-"), ""]
                yield name, version, folder / entry


def list_distributions(path: Iterable[Path]) -> dict[str, Distribution]:
    found: dict[str, Distribution] = {}
    for name, version, info in _list_metadata(path):
        found.setdefault(canonical_name(name), Distribution(canonical_name(name), version, info))
    return found


def find_distribution(name: str, path: Iterable[Path]) -> Distribution | None:
    """Find one by its canonical name."""
    for spelt, version, info in _list_metadata(path):
        if len(spelt) == len(name) and canonical_name(spelt) == name:
            return Distribution(name, version, info)
    return None
