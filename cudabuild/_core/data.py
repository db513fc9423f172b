"""The shipped data files, and those that a site or user adds."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from .files import LARGEST_SETTINGS, Table, check_format, read_toml
from .own_files import PACKAGE_FOLDER
from .storage import Storage

DATA = PACKAGE_FOLDER / "_data"
_storage: Storage | None = None


def keep_parsed_tables_in(storage: Storage) -> None:
    """Spare later starts the TOML parser, which costs a twentieth of their time."""
    global _storage
    _storage = storage


def read_shipped(paths: Sequence[Path]) -> list[Table]:
    def parse() -> list[Table]:
        return [check_format(read_toml(path), path) for path in paths]

    if _storage is None:
        return parse()
    # Some packagers give every file of every release the same time, so the key is the text.
    tables: list[Table] = _storage.remember(["data", [p.read_bytes().hex() for p in paths]], parse)
    return tables


@functools.cache
def load_table(name: str) -> Table:
    return read_shipped([DATA / f"{name}.toml"])[0]


def added_files(kind: str, data_dirs: Iterable[Path]) -> Iterator[tuple[Path, Table]]:
    for folder in data_dirs:
        for path in sorted((folder / kind).glob("*.toml")) if os.path.isdir(folder) else []:
            yield path, check_format(read_toml(path, LARGEST_SETTINGS), path)
