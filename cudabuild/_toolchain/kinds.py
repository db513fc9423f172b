"""The kinds of component, from `components.toml` and from the files that a site adds."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from .._core.data import DATA, added_files, load_table
from .._core.files import Table, check_table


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


Kinds = Mapping[str, ComponentKind]


def load_kinds(data_dirs: Iterable[Path]) -> Kinds:
    defaults = {"title": "", "header": "", **ComponentKind._field_defaults}
    types = {key: list if value == () else type(value) for key, value in defaults.items()}
    kinds = {}
    shipped = (DATA / "components.toml", load_table("components"))
    for path, entries in (shipped, *added_files("components", data_dirs)):
        for name, entry in entries.items():
            checked = check_table(entry, types, path, required=("title", "header"))
            values: Table = {k: tuple(v) if types[k] is list else v for k, v in checked.items()}
            kinds[name] = ComponentKind(name, **values)
    return kinds
