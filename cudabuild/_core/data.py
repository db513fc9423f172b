"""The shipped data files, and those that a site or user adds."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from .files import Table, check_format, read_toml
from .own_files import PACKAGE_FOLDER

DATA = PACKAGE_FOLDER / "_data"


@functools.cache
def load_table(name: str) -> Table:
    return check_format(read_toml(DATA / f"{name}.toml"), DATA / f"{name}.toml")


def added_files(kind: str, data_dirs: Iterable[Path]) -> Iterator[tuple[Path, Table]]:
    for folder in data_dirs:
        for path in sorted((folder / kind).glob("*.toml")) if os.path.isdir(folder) else []:
            yield path, check_format(read_toml(path), path)
