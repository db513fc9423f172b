"""Settings in layers: site, user, project, CUDABUILD_* variables, flags."""

from __future__ import annotations

import contextlib
import os
import re
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

from . import locks
from .errors import UserError
from .files import (
    LARGEST_SETTINGS,
    Table,
    check_format,
    closest,
    place_of,
    read_start,
    read_toml,
    suggest,
)
from .locks import Locks
from .origin import Origin, Source
from .own_files import PACKAGE_FOLDER
from .process import Environ
from .settings import FIELDS, Settings, convert

_PREFIX = "CUDABUILD_"
_NOT_SETTINGS = ("SITE_CONFIG", "SHIM", "SHIM_INSIDE", "SHIM_PRINT", "HOOK", "UNDO")
_OUR_TABLE = r"""(?m)(^|[\[\r])\s{0,40}["']?tool["']? *\. *["']?cudabuild["']? *[\].=]"""
_ADDING_UP = ("data_dir", "shared_cache", "sbatch_option")


class Config(NamedTuple):
    settings: Settings
    origins: Mapping[str, Origin]  # by key, and by `root.NAME`
    data_dirs: tuple[Path, ...]
    warnings: tuple[str, ...]
    locks: Locks = MappingProxyType({})
    path_variables: frozenset[str] = frozenset()  # those that paths name, as in $SCRATCH/cache


def home(environ: Environ) -> Path:
    return Path(environ.get("HOME") or os.path.expanduser("~"))


def load_config(
    environ: Environ,
    flags: Mapping[str, object],
    cwd: Path,
    mistakes: list[UserError] | None = None,
) -> Config:
    """With `mistakes`, a bad file or value is added to that list and passed over."""
    layers = _Layers(mistakes)
    named = environ.get(_PREFIX + "SITE_CONFIG")
    # The last is where a container's Python finds it: see portable.py.
    places = (Path("/etc"), Path(sys.prefix, "etc"), (PACKAGE_FOLDER.parent / "etc").resolve())
    layers.warnings += _out_of_reach(*places)
    for path in _in_existing_folders(*places):
        if named:  # else any user could lift the locks with that variable
            layers.add_only_locks(path)
        else:
            layers.add_folder(Source.SITE_FILE, path)
    if named:
        layers.folders.append(Path(named).parent)
        layers.add_file(Source.SITE_FILE, Path(named))
    user_folder = Path(environ.get("XDG_CONFIG_HOME") or home(environ) / ".config")
    for path in _in_existing_folders(user_folder):
        layers.add_folder(Source.USER_FILE, path)
    if project := _project_file(cwd, layers.warnings):
        layers.add_file(Source.PROJECT_FILE, project)
    layers.add_variables(environ, cwd)
    for name, value in flags.items():
        layers.put(name, value, Origin(Source.FLAG, "--" + name.replace("_", "-")), cwd)
    settings = Settings(**layers.values)
    data_dirs = (*layers.folders, *map(Path, settings.data_dir))
    warnings = (*layers.warnings, *locks.rivals_passed_over(layers.locks, environ))
    return Config(
        settings,
        layers.origins,
        data_dirs,
        warnings,
        layers.locks,
        frozenset(layers.path_variables),
    )


class _Layers:
    """The settings so far. Each layer wins over those before it, except where they locked."""

    def __init__(self, mistakes: list[UserError] | None) -> None:
        self.values: dict[str, Any] = {}
        self.origins: dict[str, Origin] = {}
        self.locks: dict[str, Origin] = {}
        self.folders: list[Path] = []
        self.warnings: list[str] = []
        self.path_variables: set[str] = set()
        self._mistakes = mistakes

    @contextlib.contextmanager
    def _noting_mistakes(self) -> Iterator[None]:
        try:
            yield
        except UserError as error:
            if self._mistakes is None:
                raise
            self._mistakes.append(error)

    def add_folder(self, layer: Source, path: Path) -> None:
        self.folders.append(path.parent)
        if os.path.exists(path):
            self.add_file(layer, path)

    def add_file(self, layer: Source, path: Path) -> None:
        with self._noting_mistakes():
            table = read_toml(path, LARGEST_SETTINGS)
            if layer is Source.PROJECT_FILE and path.name == "pyproject.toml":
                table = _our_table(table, path)
            self._add_table(check_format(table, path), layer, path)

    def add_only_locks(self, path: Path) -> None:
        if not re.search(rf"(?m)^\W*{locks.KEY}\W*=", read_start(path)):
            return
        whole = _Layers(self._mistakes)
        whole.add_file(Source.SITE_FILE, path)
        for key, origin in whole.origins.items():
            name, dot, entry = key.partition(".")
            value = whole.values[name]
            if locks.lock_on(key, whole.locks) and bool(dot) == isinstance(value, dict):
                self._set(name, {entry: value[entry]} if dot else value, origin)
        self.locks = {**whole.locks, **self.locks}
        self.path_variables |= whole.path_variables

    def _add_table(self, table: Table, layer: Source, path: Path) -> None:
        for key in sorted(table, key=lambda key: key == locks.KEY):  # a file locks its own values
            name, origin = key.replace("-", "_"), Origin(layer, place_of(key, path))
            with self._noting_mistakes():
                if key == locks.KEY:
                    self.locks = {**locks.read_locks(table[key], origin), **self.locks}
                elif name in FIELDS:
                    self.put(name, table[key], origin, path.parent)
                else:
                    known = [*FIELDS, locks.KEY]
                    raise UserError(f"{origin.name}: unknown setting {key}", suggest(name, known))

    def add_variables(self, environ: Environ, cwd: Path) -> None:
        for variable, text in sorted(environ.items()):
            name = variable[len(_PREFIX) :]
            if not variable.startswith(_PREFIX) or name in _NOT_SETTINGS or not text:
                continue
            if name == "ROOT" and "=" not in text:
                continue  # a site's modulefile names our own prefix so
            if name.lower() in FIELDS:
                self.put(name.lower(), text, Origin(Source.SETTING_VARIABLE, variable), cwd)
            # Sites set CUDABUILD_HOME and the like for every module: only near misses are named.
            elif close := closest(name.lower(), FIELDS, likeness=0.8):
                meant = _PREFIX + close.upper()
                self.warnings.append(f"{variable} is no setting; did you mean {meant}?")

    def put(self, name: str, value: object, origin: Origin, base: Path) -> None:
        with self._noting_mistakes():
            try:
                converted = convert(name, value, str(base))
            except ValueError as error:
                fix = f"{name} is: {FIELDS[name]['help']}"
                raise UserError(f"{origin.name}: bad value for {name}: {error}", fix) from None
            self._set(name, converted, origin)
            if FIELDS[name]["kind"] in ("path", "paths", "roots"):
                self.path_variables.update(re.findall(r"\$\{?(\w+)", str(value)))

    def _set(self, name: str, value: object, origin: Origin) -> None:
        present = self.values.get(name, getattr(Settings(), name))
        if isinstance(value, dict):
            for entry, item in value.items():
                if self._is_free(f"{name}.{entry}", present.get(entry), item, origin):
                    self.values[name] = present = {**present, entry: item}
                    self.origins[name] = self.origins[f"{name}.{entry}"] = origin
            return
        if name in _ADDING_UP and isinstance(value, tuple):
            is_repeated = name in self.locks and set(value) <= set(present)
            value = present if is_repeated else (*present, *value)
        if self._is_free(name, present, value, origin):
            self.values[name], self.origins[name] = value, origin

    def _is_free(self, key: str, present: object, wanted: object, origin: Origin) -> bool:
        lock = locks.lock_on(key, self.locks)
        if lock and not locks.mean_the_same(key, wanted, present):
            self.warnings.append(locks.refuse_change(key, present, lock, origin))
        return lock is None


def _in_existing_folders(*parents: Path) -> list[Path]:
    paths = [parent / "cudabuild" / "config.toml" for parent in parents]
    return [path for path in paths if os.path.isdir(path.parent)]


def _out_of_reach(*parents: Path) -> list[str]:
    """A site's folder may be a link to a disk that this node lacks, or be closed to its users."""
    return [
        f"the site's settings are not used: {folder} cannot be opened"
        for folder in dict.fromkeys(parent / "cudabuild" for parent in parents)
        if os.path.lexists(folder) and not os.path.exists(f"{folder}/.")
    ]


def _project_file(cwd: Path, warnings: list[str]) -> Path | None:
    for folder in (cwd, *cwd.parents):
        own, shared = folder / "cudabuild.toml", folder / "pyproject.toml"
        if os.path.isfile(own):
            path = own
        elif os.path.isfile(shared) and re.search(_OUR_TABLE, read_start(shared)):
            path = shared
        else:
            continue
        if _is_users_own(path):
            return path
        warnings.append(f"{path} is not used: it is not yours, or anyone may write to it")
    return None


def _our_table(pyproject: Table, path: Path) -> Table:
    tools = pyproject.get("tool", {})
    table = tools.get("cudabuild", {}) if isinstance(tools, dict) else None
    if not isinstance(table, dict):
        cause = f"{place_of('cudabuild', path)}: tool.cudabuild should be one table"
        raise UserError(cause, "write [tool.cudabuild], with the settings below it")
    return table


def _is_users_own(path: Path) -> bool:
    link, file = path.lstat(), path.stat()
    return link.st_uid == file.st_uid == os.geteuid() and not file.st_mode & 0o002
