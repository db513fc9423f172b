"""Settings in layers: site, user, project, CUDABUILD_* variables, flags."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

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
from .origin import Origin, Source
from .process import Environ
from .settings import FIELDS, Settings, convert

_PREFIX = "CUDABUILD_"
_NOT_SETTINGS = ("SITE_CONFIG", "SHIM", "SHIM_INSIDE", "SHIM_PRINT", "HOOK", "UNDO")
_OUR_TABLE = r"""(?m)(^|[\[\r])\s{0,40}["']?tool["']? *\. *["']?cudabuild["']? *[\].=]"""


class Config(NamedTuple):
    settings: Settings
    origins: Mapping[str, Origin]  # by key, and by `root.NAME`
    data_dirs: tuple[Path, ...]
    warnings: tuple[str, ...]


def home(environ: Environ) -> Path:
    return Path(environ.get("HOME") or os.path.expanduser("~"))


def load_config(environ: Environ, flags: Mapping[str, object], cwd: Path) -> Config:
    values: dict[str, Any] = {}
    origins: dict[str, Origin] = {}
    warnings: list[str] = []

    def put(name: str, value: object, origin: Origin, base: Path, place: str) -> None:
        try:
            converted = convert(name, value, str(base))
        except ValueError as error:
            fix = f"{name} is: {FIELDS[name]['help']}"
            raise UserError(f"{place}: bad value for {name}: {error}", fix) from None
        if isinstance(converted, dict):
            origins.update({f"{name}.{key}": origin for key in converted})
            converted = {**values.get(name, {}), **converted}
        elif name in ("data_dir", "shared_cache", "sbatch_option") and isinstance(converted, tuple):
            converted = (*values.get(name, ()), *converted)
        values[name], origins[name] = converted, origin

    folders = []
    for layer, path, table in _files(environ, cwd, warnings):
        if layer is not Source.PROJECT_FILE:
            folders.append(path.parent)
        for key, value in check_format(table, path).items():
            name, place = key.replace("-", "_"), place_of(key, path)
            if name not in FIELDS:
                raise UserError(f"{place}: unknown setting {key}", suggest(name, FIELDS))
            put(name, value, Origin(layer, place), path.parent, place)
    for variable, text in sorted(environ.items()):
        name = variable[len(_PREFIX) :]
        if not variable.startswith(_PREFIX) or name in _NOT_SETTINGS or not text:
            continue
        if name == "ROOT" and "=" not in text:
            continue  # a site's modulefile names our own prefix so
        if name.lower() in FIELDS:
            put(name.lower(), text, Origin(Source.SETTING_VARIABLE, variable), cwd, variable)
        # Sites set CUDABUILD_HOME and the like for every module, so only near misses are named.
        elif close := closest(name.lower(), FIELDS, likeness=0.8):
            warnings.append(f"{variable} is no setting; did you mean {_PREFIX}{close.upper()}?")
    for name, value in flags.items():
        flag = "--" + name.replace("_", "-")
        put(name, value, Origin(Source.FLAG, flag), cwd, flag)
    settings = Settings(**values)
    data_dirs = (*folders, *map(Path, settings.data_dir))
    return Config(settings, origins, data_dirs, tuple(warnings))


def _files(
    environ: Environ, cwd: Path, warnings: list[str]
) -> Iterator[tuple[Source, Path, Table]]:
    named = environ.get(_PREFIX + "SITE_CONFIG")
    if named:
        yield Source.SITE_FILE, Path(named), read_toml(Path(named), LARGEST_SETTINGS)
    user_folder = Path(environ.get("XDG_CONFIG_HOME") or home(environ) / ".config")
    layers = (
        []
        if named
        else [(Source.SITE_FILE, Path("/etc")), (Source.SITE_FILE, Path(sys.prefix, "etc"))]
    )
    for layer, folder in [*layers, (Source.USER_FILE, user_folder)]:
        path = folder / "cudabuild" / "config.toml"
        if os.path.isdir(path.parent):
            yield layer, path, read_toml(path, LARGEST_SETTINGS) if os.path.exists(path) else {}
    for folder in (cwd, *cwd.parents):
        own, shared = folder / "cudabuild.toml", folder / "pyproject.toml"
        if os.path.isfile(own):
            path = own
        elif os.path.isfile(shared) and re.search(_OUR_TABLE, read_start(shared)):
            path = shared
        else:
            continue
        if not _is_users_own(path):
            warnings.append(f"{path} is not used: it is not yours, or anyone may write to it")
            continue
        table = read_toml(path, LARGEST_SETTINGS)
        yield Source.PROJECT_FILE, path, table if path == own else _our_table(table, path)
        return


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
