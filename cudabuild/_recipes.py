"""What we know about particular packages and projects. The keys are in docs/extending.md."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

from ._archs import parse_archs
from ._errors import UserError
from ._knowledge import DATA as SHIPPED
from ._knowledge import added_files
from ._model import Environ
from ._textfile import Table, check_table, place_of

_NOTHING: Mapping[str, Any] = MappingProxyType({})
_NESTED: dict[str, dict[str, type]] = {
    "archs": {"variable": str, "supported": list, "least": str},
    "prebuilt": {"force": str, "glibc": str, "torch": list, "cuda": list, "machines": list},
    "merge": {"files": str, "apart": list, "reads": list, "digests": list, "unless": list},
    "expect": {"file": str, "when": str, "unless_off": str, "gpu": bool},
    "downloads": {"url": str, "into": str, "git": str, "cuda": list},
}
_REQUIRED = {"prebuilt": ("force",), "merge": ("files", "digests"), "expect": ("file",)}


class Recipe(NamedTuple):
    name: str
    aliases: tuple[str, ...] = ()
    markers: tuple[str, ...] = ()
    torch: bool = True
    needs: tuple[str, ...] = ("cuda",)
    needs_when: Mapping[str, list[str]] = _NOTHING
    compiles_when: tuple[str, ...] = ()
    least_cuda: str = ""
    tools: Mapping[str, str] = _NOTHING
    build_requires: tuple[str, ...] = ()
    extra: str = ""
    source: str = ""
    import_name: str = ""
    loads: tuple[str, ...] = ()
    library_symbols: Mapping[str, str] = _NOTHING
    parts_script: str = ""
    variables: Mapping[str, str] = _NOTHING
    make_variables: Mapping[str, str] = _NOTHING
    archs: Mapping[str, Any] = _NOTHING
    prebuilt: Mapping[str, Any] = _NOTHING
    severity: Mapping[str, str] = _NOTHING
    expect: tuple[Table, ...] = ()
    downloads: tuple[Table, ...] = ()
    merge: Mapping[str, Any] = _NOTHING
    runtime: Mapping[str, str] = _NOTHING
    runtime_compiles: bool = False
    compile_memory_gib: int = 0
    cpu_minutes: int = 0

    def compiles(self, environ: Environ) -> bool:
        return not self.compiles_when or any(is_on(name, environ) for name in self.compiles_when)

    def components(self, environ: Environ) -> tuple[str, ...]:
        always = self.needs if self.compiles(environ) else ()
        asked = [needs for name, needs in self.needs_when.items() if is_on(name, environ)]
        return (*always, *(name for needs in asked for name in needs))


def is_on(pattern: str, environ: Environ) -> bool:
    values = [value for name, value in environ.items() if fnmatchcase(name, pattern)]
    return any(value.lower() not in ("", "0", "false", "no", "off") for value in values)


def canonical(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


class Recipes:
    def __init__(self, data_dirs: Iterable[Path]) -> None:
        self._by_name: dict[str, Recipe] = {}
        for path, entry in added_files("recipes", (SHIPPED, *data_dirs)):
            recipe = _read(entry, path)
            for name in (recipe.name, *recipe.aliases):
                self._by_name[canonical(name)] = recipe

    def named(self, name: str) -> Recipe | None:
        return self._by_name.get(canonical(name))

    def for_tree(self, folder: Path, name: str) -> Recipe | None:
        """By the project's name; a recipe with markers also, and only, where those files are."""
        named = self.named(name)
        if named and not named.markers:
            return named
        for recipe in self._by_name.values():
            if recipe.markers and all((folder / file).exists() for file in recipe.markers):
                return recipe
        return None


def _read(entry: Table, path: Path) -> Recipe:
    containers: dict[type, type] = {tuple: list, MappingProxyType: dict}
    defaults = {"name": "", **Recipe._field_defaults}
    types = {key: containers.get(type(value), type(value)) for key, value in defaults.items()}
    check_table(entry, types, path, required=("name",))
    for key, value in entry.items():
        if key in _NESTED:
            for item in value if isinstance(value, list) else [value]:
                check_table(item, _NESTED[key], path, _REQUIRED.get(key, ()))
        elif isinstance(value, (list, dict)):
            wanted = list if key == "needs_when" else str
            items = value.values() if isinstance(value, dict) else value
            if not all(isinstance(item, wanted) for item in items):
                fix = "put each value in quotes"
                raise UserError(f"{place_of(key, path)}: {key} holds a wrong kind of value", fix)
    try:
        archs = entry.get("archs", {})
        parse_archs(" ".join(map(str, [archs.get("least", ""), *archs.get("supported", [])])))
    except ValueError as error:
        raise UserError(f"{place_of('archs', path)}: {error}", "mend that value") from None
    values: Table = {k: tuple(v) if isinstance(v, list) else v for k, v in entry.items()}
    return Recipe(**values)
