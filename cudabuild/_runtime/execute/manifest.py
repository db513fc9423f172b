"""The inputs of one compile, and whether they are still the same."""

from __future__ import annotations

import os

from ..rewrite.record import Record
from .digests import digest_bytes, digest_value, read_regular_file
from .header_search import PRECOMPILED_ENDINGS, find_candidates
from .roots import Roots

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence


class Manifest(Record):
    """Its paths are stable: see `Roots`."""

    files: list[str]
    digests: list[str]
    stamps: list[str]  # a file that still has its stamp is not read again
    once: list[int]  # the positions of the files with `#pragma once`
    folders: list[str]  # the arguments of `find_candidates`
    names: list[str]
    names_beside: dict[str, list[str]]
    layout: str  # from `digest_layout`


class Checker:
    """Compares manifests with the files, reading each of those at most once."""

    def __init__(self, roots: Roots) -> None:
        self._roots = roots
        self._digests: dict[str, str] = {}

    def current_files(self, manifest: Manifest) -> list[str] | None:
        """Return the paths of the inputs, or None if a compile would now read anything else."""
        actual = self._roots.actual
        try:
            paths = list(map(actual, manifest.files))
            folders = list(map(actual, manifest.folders))
            beside = {actual(folder): names for folder, names in manifest.names_beside.items()}
            statuses = []
            for path, digest, stamp in zip(paths, manifest.digests, manifest.stamps):
                statuses.append(os.stat(path))
                if stamp != stamp_of(statuses[-1]) and digest != self._digest(path):
                    return None
        except (KeyError, FileNotFoundError, NotADirectoryError):  # a root or a file is gone
            return None
        candidates = find_candidates(folders, manifest.names, beside)
        layout = digest_layout(manifest, paths, statuses, candidates, self._roots)
        return paths if layout == manifest.layout else None

    def _digest(self, path: str) -> str:
        if path not in self._digests:
            self._digests[path] = digest_bytes(read_regular_file(path))
        return self._digests[path]


def stamp_of(status: os.stat_result) -> str:
    return f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def digest_layout(
    manifest: Manifest,
    paths: Sequence[str],
    statuses: Sequence[os.stat_result],
    candidates: Sequence[tuple[str, str]],
    roots: Roots,
) -> str:
    """Digest where the names are found, and which inputs a compiler takes for the same file."""
    inputs = set(paths)
    found = [
        f"{name}\0{roots.stable(path)}"
        for name, path in candidates
        if path in inputs or path.endswith(PRECOMPILED_ENDINGS) or os.path.isfile(path)
    ]
    identities = [(s.st_dev, s.st_ino, digest) for s, digest in zip(statuses, manifest.digests)]
    # For `#pragma once`, gcc goes by the content and the second of the last change.
    twins = [(int(statuses[n].st_mtime), manifest.digests[n]) for n in manifest.once]
    return digest_value([found, _first_positions(identities), _first_positions(twins)])


def _first_positions(values: Sequence[object]) -> list[int]:
    first: dict[object, int] = {}
    return [first.setdefault(value, position) for position, value in enumerate(values)]
