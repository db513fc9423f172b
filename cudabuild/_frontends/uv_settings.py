"""What uv's configuration files say of builds. A mistake in them is for uv to report."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .._core.config import home
from .._core.errors import UserError
from .._core.files import Table, read_start, read_toml
from .._core.process import Environ, is_on
from .options import Options

_log = logging.getLogger(__name__)


def _start_folder(options: Options, environ: Environ, cwd: Path) -> Path:
    directory = options.last("--directory") or environ.get("UV_WORKING_DIR", "")
    project = options.last("--project") or environ.get("UV_PROJECT", "")
    return Path(os.path.abspath(cwd / directory / project))


def find_project(options: Options, environ: Environ, cwd: Path) -> Path | None:
    start = _start_folder(options, environ, cwd)
    return next((f for f in (start, *start.parents) if os.path.isfile(f / "pyproject.toml")), None)


def find_workspace(project: Path) -> Path:
    folders = (project, *project.parents)
    return next((f for f in folders if "workspace" in (tool_table(f) or {})), project)


def _read(path: Path) -> Table:
    try:
        return read_toml(path) if os.path.isfile(path) else {}
    except UserError as error:
        _log.debug("left for uv to judge: %s", error.cause)
        return {}


def as_table(value: object) -> Table:
    return value if isinstance(value, dict) else {}


def tool_table(folder: Path) -> Table | None:
    """Give [tool.uv] of the folder's pyproject.toml, if it has one."""
    path = folder / "pyproject.toml"
    tools = as_table(_read(path).get("tool")) if "uv" in read_start(path) else {}
    return as_table(tools["uv"]) if "uv" in tools else None


def project_name(folder: Path) -> str:
    return str(as_table(_read(folder / "pyproject.toml").get("project")).get("name", ""))


def _tables(options: Options, environ: Environ, cwd: Path) -> Iterator[Table]:
    """Yield the settings of each file that uv reads, the weightiest first."""
    if named := options.last("--config-file") or environ.get("UV_CONFIG_FILE"):
        yield _read(cwd / named)
        return
    if options.has("--no-config") or is_on("UV_NO_CONFIG", environ):
        return
    project = find_project(options, environ, cwd)
    start = find_workspace(project) if project else _start_folder(options, environ, cwd)
    for folder in (start, *start.parents):
        has_own_file = os.path.isfile(folder / "uv.toml")
        table = _read(folder / "uv.toml") if has_own_file else tool_table(folder)
        if table is not None:
            yield table
            break
    yield _read(Path(environ.get("XDG_CONFIG_HOME") or home(environ) / ".config", "uv/uv.toml"))
    folders = [*(environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":"), "/etc"]
    files = [Path(folder, "uv/uv.toml") for folder in folders]
    yield from map(_read, list(filter(os.path.isfile, files))[:1])


class UvSettings:
    def __init__(self, options: Options, environ: Environ, cwd: Path, for_pip: bool) -> None:
        """`for_pip`: the command is one of `uv pip`, which reads a table of its own too."""
        self._tables = list(_tables(options, environ, cwd))
        if for_pip:
            self._tables[:0] = [as_table(table.get("pip")) for table in self._tables]
        project = find_project(options, environ, cwd)
        self.workspace = find_workspace(project) if project else None
        self._of_project = (self.workspace and tool_table(self.workspace)) or {}

    def value(self, key: str) -> Any:
        return next((table[key] for table in self._tables if key in table), None)

    def strings(self, key: str) -> list[str]:
        """Give a list, joined from all files."""
        return [text for table in self._tables for text in _requirements(table.get(key))]

    def build_constraints(self) -> list[str]:
        key = "build-constraint-dependencies"
        return list(dict.fromkeys([*_requirements(self._of_project.get(key)), *self.strings(key)]))

    def extra_build_requirements(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for table in [*self._tables, self._of_project]:
            for name, items in as_table(table.get("extra-build-dependencies")).items():
                found.setdefault(name, _requirements(items))
        return found


def _requirements(items: object) -> list[str]:
    """Read a list whose items are strings, or tables with a `requirement`."""
    listed = items if isinstance(items, list) else []
    texts = [item.get("requirement") if isinstance(item, dict) else item for item in listed]
    return [text for text in texts if isinstance(text, str)]
