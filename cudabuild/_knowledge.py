"""The shipped data files, and those that a site or user adds."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from ._textfile import Table, check_format, check_table, read_toml

DATA = Path(__file__).parent / "_data"


@functools.cache
def table(name: str) -> Table:
    return check_format(read_toml(DATA / f"{name}.toml"), DATA / f"{name}.toml")


def added_files(kind: str, data_dirs: Iterable[Path]) -> Iterator[tuple[Path, Table]]:
    for folder in data_dirs:
        for path in sorted((folder / kind).glob("*.toml")) if os.path.isdir(folder) else []:
            yield path, check_format(read_toml(path), path)


class ComponentKind(NamedTuple):
    """How to recognise a component. The keys are described in docs/extending.md."""

    name: str
    title: str
    header: str
    files: tuple[str, ...] = ()
    library: str = ""
    libraries: tuple[str, ...] = ()
    aliases: tuple[str, ...] = ()
    modules: tuple[str, ...] = ()
    version_files: tuple[str, ...] = ()
    version_macros: tuple[str, ...] = ()
    version_divisors: tuple[int, ...] = ()
    subfolders: tuple[str, ...] = ()
    export_root: tuple[str, ...] = ()
    export_include: tuple[str, ...] = ()
    export_lib: tuple[str, ...] = ()
    configure: str = ""
    package: str = ""
    wheels: tuple[str, ...] = ()
    symbol_prefixes: tuple[str, ...] = ()
    in_toolkit: bool = False
    loaded_by_torch: bool = False
    host: bool = False


def components(data_dirs: Iterable[Path]) -> Mapping[str, ComponentKind]:
    defaults = {"title": "", "header": "", **ComponentKind._field_defaults}
    types = {key: list if value == () else type(value) for key, value in defaults.items()}
    kinds = {}
    shipped = (DATA / "components.toml", table("components"))
    for path, entries in (shipped, *added_files("components", data_dirs)):
        for name, entry in entries.items():
            checked = check_table(entry, types, path, required=("title", "header"))
            values: Table = {k: tuple(v) if types[k] is list else v for k, v in checked.items()}
            kinds[name] = ComponentKind(name, **values)
    return kinds
