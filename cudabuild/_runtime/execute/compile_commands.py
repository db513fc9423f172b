"""The compile_commands.json of a working tree, to which each shim adds its own sources."""

from __future__ import annotations

import fcntl
import json
import os
import re
import stat

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping, Sequence
    from typing import Any

    from ..rewrite.inputs import ViewFacts

NAME = "compile_commands.json"
# clang takes no key of ours, so this word in every line tells our file, and its format.
_MARK = "-DCUDABUILD_COMPILE_COMMANDS=1"
_STATE = "clangd-v1"
_AT_THE_TOP = ("setup.py", "pyproject.toml", ".git")
_BUILD_FILES = ("CMakeLists.txt", "Makefile", "makefile", "GNUmakefile", "build.ninja", "configure")
_NO_WORKING_TREE = r"/((site|dist)-packages|cudabuild-\w{8})/|/tmp\w{8}/[^/]*$"


def path_for(source: str) -> str:
    """Give the file that lists a source: at the top of its project. Empty if it has none."""
    if re.search(_NO_WORKING_TREE, source):
        return ""
    tree = folder = os.path.dirname(source)
    while _may_be_project(folder):
        is_top = _has_any(folder, _AT_THE_TOP)
        if is_top or _has_any(folder, _BUILD_FILES):
            tree = folder
        if is_top:
            break
        folder = os.path.dirname(folder)
    return os.path.join(tree, NAME) if os.access(tree, os.W_OK) else ""


def _may_be_project(folder: str) -> bool:
    """A home folder is none, whatever lies in it, nor is one that all users share."""
    if folder in ("/", os.path.realpath(os.path.expanduser("~"))) or not os.access(folder, os.W_OK):
        return False
    return not os.stat(folder).st_mode & stat.S_ISVTX


def _has_any(folder: str, names: Iterable[str]) -> bool:
    return any(os.path.exists(os.path.join(folder, name)) for name in names)


def read(path: str) -> dict[str, Any] | None:
    """Give its entries by source; None if the file there is not ours."""
    if not os.path.lexists(path):
        return {}
    if os.path.islink(path) or not os.path.isfile(path):
        return None
    try:
        with open(path, "rb") as file:
            entries = json.loads(os.fsdecode(file.read()))
        is_ours = entries and all(_MARK in entry["arguments"] for entry in entries)
        return {entry["file"]: entry for entry in entries} if is_ours else None
    except (OSError, ValueError, KeyError, TypeError):
        return None


def find_unlisted(sources: Iterable[str]) -> set[str]:
    """Give those that a file of ours should list, and does not."""
    by_path: dict[str, set[str]] = {}
    for source in filter(os.path.isfile, sources):
        by_path.setdefault(path_for(source), set()).add(source)
    unlisted: set[str] = set()
    for path, wanted in by_path.items():
        if path and (listed := read(path)) is not None:
            unlisted |= wanted - listed.keys()
    return unlisted


def add(
    sources: Sequence[str],
    argv: list[str],
    is_nvcc: bool,
    view: ViewFacts,
    environ: Mapping[str, str],
) -> list[str]:
    """List one line for its sources. Gives the files that were left alone. May raise OSError."""
    from .clangd_line import translate, write_headers

    state, foreign = os.path.join(os.path.dirname(view.stores[0]), _STATE), []
    os.makedirs(state, exist_ok=True)
    with open(os.path.join(state, "lock"), "ab") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        write_headers(state)
        for source in sources:
            if not (path := path_for(source)):
                continue
            if (entries := read(path)) is None:
                foreign.append(path)
                continue
            words = [*translate(argv, is_nvcc, source, view, environ, state), _MARK, "-c", source]
            entry = {"directory": os.path.dirname(path), "file": source, "arguments": words}
            if entries.get(source) != entry:
                _write(path, {**entries, source: entry})
    return foreign


def _write(path: str, entries: Mapping[str, Any]) -> None:
    present = sorted(filter(os.path.exists, entries))
    lines = ",\n".join(json.dumps(entries[source], ensure_ascii=False) for source in present)
    partial = f"{path}.{os.getpid()}"
    try:
        with open(partial, "wb") as file:
            file.write(os.fsencode(f"[\n{lines}\n]\n"))
        os.replace(partial, path)
    finally:
        if os.path.exists(partial):
            os.unlink(partial)


def describe_foreign(path: str) -> str:
    return f"left {path} as it is, since cudabuild did not write it: remove it to get ours"
