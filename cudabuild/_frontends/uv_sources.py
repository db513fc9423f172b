"""Take an extension's build requirements from where [tool.uv.sources] says, as uv would."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path

from .._core.files import Table
from .._core.requirements import canonical_name, requirement_name
from .uv_settings import as_table, project_name, tool_table


def write_project(
    requirements: Sequence[str], projects: Sequence[Path], folder: Path
) -> Path | None:
    """Write a pyproject.toml with these dependencies, if any of them has a source.

    `projects`: the folders whose sources and indexes apply, the weightiest first.
    """
    names = {requirement_name(text) for text in requirements}
    sources: dict[str, list[Table]] = {}
    indexes: dict[str, Table] = {}
    for project in projects:
        table = tool_table(project) or {}
        for name, given in as_table(table.get("sources")).items():
            if canonical_name(name) in names:
                found = [_absolute(source, name, projects, project) for source in _tables(given)]
                sources.setdefault(canonical_name(name), found)
        for index in _tables(table.get("index")):
            if isinstance(url := index.get("url"), str) and isinstance(index.get("name"), str):
                place = url if "://" in url else str(project / url)
                indexes.setdefault(index["name"], {**index, "url": place})
    if not sources:
        return None
    folder.mkdir(exist_ok=True)
    about = {"name": "build-requirements", "version": "0", "dependencies": list(requirements)}
    settings = {"sources": sources, "index": list(indexes.values())}
    path = folder / "pyproject.toml"
    path.write_text(f"project = {_toml(about)}\ntool.uv = {_toml(settings)}\n", encoding="utf-8")
    return path


def _tables(value: object) -> list[Table]:
    items = value if isinstance(value, list) else [value]
    return [item for item in items if isinstance(item, dict)]


def _absolute(source: Table, name: str, projects: Sequence[Path], project: Path) -> Table:
    """Give a source in a form that holds in any folder."""
    kept = {key: value for key, value in source.items() if key not in ("editable", "workspace")}
    if "path" in source and "git" not in source:
        kept["path"] = str(project / str(source["path"]))
    elif source.get("workspace") and (member := _find_member(name, projects)):
        kept["path"] = str(member)
    return kept


def _find_member(name: str, projects: Sequence[Path]) -> Path | None:
    for root in projects:
        patterns = as_table((tool_table(root) or {}).get("workspace")).get("members", [])
        members = [root, *(folder for pattern in patterns for folder in root.glob(pattern))]
        for member in members:
            if canonical_name(project_name(member)) == canonical_name(name):
                return member
    return None


def _toml(value: object) -> str:
    """Write a value inline. JSON's strings, numbers and booleans are TOML's too."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_toml(k)} = {_toml(item)}" for k, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_toml, value)) + "]"
    return json.dumps(value, ensure_ascii=False, default=str)
