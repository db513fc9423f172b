"""What we know about particular packages and projects. The keys are in docs/extending.md."""

from __future__ import annotations

import functools
import logging
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

from .._core.archs import Arch, parse_archs
from .._core.data import DATA as SHIPPED
from .._core.data import added_files, read_shipped
from .._core.errors import UserError
from .._core.files import Table, check_table, place_of
from .._core.process import Environ, is_on
from .._core.requirements import canonical_name
from .releases import Condition, is_empty_range, is_valid_range, newest_allowed

_NOTHING: Mapping[str, Any] = MappingProxyType({})
_NESTED: dict[str, dict[str, type]] = {
    "archs": {"variable": str, "supported": list, "least": str, "instead": dict, "leave_out": dict},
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
    repository: str = ""
    import_name: str = ""
    loads: tuple[str, ...] = ()
    optional_libraries: tuple[str, ...] = ()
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

    def own_archs(self, buildable: Sequence[int] = ()) -> list[Arch]:
        """The architectures that it has code for, as far as an nvcc knows them (`buildable`)."""
        supported = parse_archs(" ".join(map(str, self.archs.get("supported", []))))
        return [arch for arch in supported if not buildable or arch.number in buildable]

    def components(self, environ: Environ) -> tuple[str, ...]:
        always = self.needs if self.compiles(environ) else ()
        asked = [needs for name, needs in self.needs_when.items() if is_on(name, environ)]
        return (*always, *(name for needs in asked for name in needs))


class _RecipeFile(NamedTuple):
    """A recipe, and the keys that particular releases replace in it."""

    general: Recipe
    releases: tuple[tuple[Condition, Table], ...]

    def for_release(self, version: str, folders: Sequence[Path]) -> Recipe:
        recipe = self.general
        for condition, keys in self.releases:
            if condition.holds(version, folders):
                recipe = recipe._replace(**keys)
        return recipe

    def every_value(self, key: str) -> list[str]:
        """The items of a list such as `aliases`, in any release."""
        replaced = [item for _, keys in self.releases for item in keys.get(key, ())]
        return [*getattr(self.general, key), *replaced]


class Recipes:
    """A site's or user's files are read at once, so that a mistake shows; ours only when needed."""

    def __init__(self, data_dirs: Iterable[Path]) -> None:
        data_dirs = list(data_dirs)
        entries = list(added_files("recipes", data_dirs))
        self._added = _files_by_name(entries)
        if entries:
            _warn_of_mistakes(entries, data_dirs)

    @functools.cached_property
    def _shipped(self) -> dict[str, _RecipeFile]:
        paths = sorted((SHIPPED / "recipes").glob("*.toml"))
        return _files_by_name(zip(paths, read_shipped(paths)))

    @functools.cached_property
    def _by_name(self) -> dict[str, _RecipeFile]:
        return {**self._shipped, **self._added}

    def is_shipped(self, name: str) -> bool:
        """Tell whether this is a public package that we have a recipe for."""
        return canonical_name(name) in self._shipped

    def name_of_repository(self, repository: str) -> str:
        """Give the package that a repository of this name holds."""
        files = self._by_name.items()
        return next(
            (n for n, file in files if repository == file.general.repository != ""), repository
        )

    @property
    def optional_libraries(self) -> set[str]:
        files = self._by_name.values()
        return {name for file in files for name in file.every_value("optional_libraries")}

    def named(self, name: str, version: str = "", folders: Sequence[Path] = ()) -> Recipe | None:
        """The recipe for one release (by default the newest), whose files lie in `folders`."""
        file = self._by_name.get(canonical_name(name))
        return file.for_release(version, folders) if file else None

    def for_requirement(self, name: str, specifier: str) -> Recipe | None:
        """The recipe for the newest release that a specifier such as `<2.8` admits."""
        if canonical_name(name) not in self._by_name:
            return None
        return self.named(name, newest_allowed(specifier))

    def for_tree(self, folder: Path, name: str, version: str = "") -> Recipe | None:
        """By the project's name; a recipe with markers also, and only, where those files are."""
        named = self.named(name, version, [folder])
        if named and not named.markers:
            return named
        for file in self._by_name.values():
            if not any((folder / marker).exists() for marker in file.every_value("markers")):
                continue
            recipe = file.for_release(version, [folder])
            if recipe.markers and all((folder / marker).exists() for marker in recipe.markers):
                return recipe
        return None


def _warn_of_mistakes(entries: Sequence[tuple[Path, Table]], data_dirs: Sequence[Path]) -> None:
    """These are no errors: release 0.1.0 took such recipes, and they must still open."""
    from .._toolchain.kinds import load_kinds
    from .recipe_mistakes import find_mistakes

    components = load_kinds(data_dirs)
    for path, entry in entries:
        for table in (entry, *entry.get("release", ())):
            for key, cause, fix in find_mistakes(table, components):
                logging.getLogger(__name__).warning("%s: %s; %s", place_of(key, path), cause, fix)


def _files_by_name(entries: Iterable[tuple[Path, Table]]) -> dict[str, _RecipeFile]:
    files = [_read(entry, path) for path, entry in entries]
    return {
        canonical_name(name): file
        for file in files
        for name in (file.general.name, *file.every_value("aliases"))
    }


def _read(entry: Table, path: Path) -> _RecipeFile:
    keys = _checked_keys(entry, {"name": str, "release": list}, path, required=("name",))
    releases = tuple(_read_release(release, path) for release in keys.pop("release", ()))
    return _RecipeFile(Recipe(**keys), releases)


def _read_release(entry: Table, path: Path) -> tuple[Condition, Table]:
    keys = _checked_keys(entry, {"versions": str, "files": dict}, path)
    condition = Condition(keys.pop("versions", ""), keys.pop("files", {}))
    if not (condition.versions or condition.files):
        cause = f"{place_of('release', path)}: a [[release]] does not say which releases it is for"
        raise UserError(cause, 'add a line such as versions = ">=2.7,<2.8"')
    # Ours are checked by a test, which spares every start the import of `packaging`.
    if not path.is_relative_to(SHIPPED):
        _check_range(condition.versions, path)
    return condition, keys


def _check_range(versions: str, path: Path) -> None:
    if not is_valid_range(versions):
        cause = f"{path}: versions is {versions!r}, which is no range of versions"
        raise UserError(cause, 'write it as pip would, such as ">=2.7,<2.8" or "==2.7.*"')
    if is_empty_range(versions):
        cause = f"{path}: versions is {versions!r}, which no version satisfies"
        raise UserError(cause, "a comma means `and`: give each range a [[release]] of its own")


def _checked_keys(
    entry: Table, own_types: Mapping[str, type], path: Path, required: Iterable[str] = ()
) -> Table:
    """Check a table of recipe keys and of `own_types`, and turn its lists into tuples."""
    containers: dict[type, type] = {tuple: list, MappingProxyType: dict}
    defaults = Recipe._field_defaults
    types = {key: containers.get(type(value), type(value)) for key, value in defaults.items()}
    check_table(entry, {**types, **own_types}, path, required)
    for key, value in entry.items():
        if key in _NESTED:
            # An empty table takes the key away from a release.
            for item in value if isinstance(value, list) else filter(None, [value]):
                check_table(item, _NESTED[key], path, _REQUIRED.get(key, ()))
        elif isinstance(value, (list, dict)) and key != "release":
            wanted = list if key == "needs_when" else str
            items = value.values() if isinstance(value, dict) else value
            if not all(isinstance(item, wanted) for item in items):
                fix = "put each value in quotes, and each key that holds a dot"
                raise UserError(f"{place_of(key, path)}: {key} holds a wrong kind of value", fix)
    _check_archs(entry.get("archs", {}), path)
    if entry.get("parts_script"):
        entry = {**entry, "parts_script": str(path.parent / entry["parts_script"])}
    return {key: tuple(value) if isinstance(value, list) else value for key, value in entry.items()}


def _check_archs(archs: Table, path: Path) -> None:
    instead, leave_out = archs.get("instead", {}), archs.get("leave_out", {})
    try:
        parse_archs(" ".join(map(str, [archs.get("least", ""), *archs.get("supported", [])])))
        for value in (*instead.values(), *leave_out.values()):
            if not isinstance(value, str):
                raise ValueError(f"{value!r} should be a string, and its key be written as 90")
        for name in (*instead, *instead.values(), *leave_out):
            if len(parse_archs(name)) != 1:
                raise ValueError(f"{name!r} is not one GPU architecture")
    except ValueError as error:
        raise UserError(f"{place_of('archs', path)}: {error}", "mend that value") from None
