"""Precompile torch's headers for files that begin with them, so that the object stays the same."""

from __future__ import annotations

import os
import re
import tempfile

from . import grouping
from .compile import is_cacheable, run_admitted
from .context import Context
from .object_cache import ObjectCache
from .process import compiler_environment
from .unit import Unit

_HEAVY_HEADERS = ("torch/extension.h", "torch/torch.h", "torch/all.h", "torch/python.h")
_COMMENTS = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
_INCLUDE = re.compile(r'#\s*include\s*([<"])([^>"]+)[>"]')
_GUARD = re.compile(r"\A\s*#\s*ifndef\s+(\w+)\s+#\s*define\s+\1[ \t]*\n")
_SYSTEM_HEADER = re.compile(r"[a-z_]+|(std\w+|math|string|Python|cuda\w*)\.h|(ATen|c10|torch)/.*")
# Making it takes as long as it saves on three files, and no other core works meanwhile.
_LEAST_FILES_PER_JOB = 3
_MAX_DEPTH = 8


def build(units: list[Unit], context: Context) -> dict[str, str]:
    """Gives, for each source that gains, the header to put before it."""
    if not context.build.get("scratch") or context.view["compiler_family"] != "gcc":
        return {}
    enough = _LEAST_FILES_PER_JOB * context.build["jobs"] + 1
    headers = {}
    plain = [unit for unit in units if not unit.debug and "-include" not in unit.flags]
    for group in grouping.alike(plain):
        by_opening: dict[tuple[str, ...], list[Unit]] = {}
        for unit in group if len(group) >= enough else []:
            by_opening.setdefault(opening_includes(unit.source, unit.include_dirs), []).append(unit)
        for opening, members in by_opening.items():
            if not opening or len(members) < enough:
                continue
            misses = [unit for unit in members if not _is_cached(unit, context)]
            header = _precompile(opening, misses[0], context) if len(misses) >= enough else None
            if header:
                headers.update({os.path.abspath(unit.source): header for unit in misses})
                context.tell(changes=[f"precompiled {opening[-1]} for {len(misses)} files"])
    return headers


def opening_includes(source: str, folders: list[str], depth: int = 0) -> tuple[str, ...]:
    """The library headers that a file reads first, up to torch's; empty if anything intervenes."""
    with open(source, encoding="utf-8-sig", errors="replace") as file:
        text = _COMMENTS.sub(" ", file.read())
    seen: list[str] = []
    for line in filter(None, map(str.strip, (_GUARD.sub("", text) if depth else text).split("\n"))):
        if line.split() == ["#pragma", "once"]:
            continue
        include = _INCLUDE.fullmatch(line)
        if not include:
            break
        name = include[2]
        beside = os.path.join(os.path.dirname(source), name)
        is_beside = include[1] == '"' and os.path.isfile(beside)
        if _SYSTEM_HEADER.fullmatch(name) and not is_beside:
            seen.append(name)
            if name in _HEAVY_HEADERS:
                return tuple(seen)
            continue
        places = [beside] if is_beside else [os.path.join(folder, name) for folder in folders]
        local = next(filter(os.path.isfile, places), None)
        inner = opening_includes(local, folders, depth + 1) if local and depth < _MAX_DEPTH else ()
        return (*seen, *inner) if inner else ()
    return ()


def _is_cached(unit: Unit, context: Context) -> bool:
    if not is_cacheable(unit, context):
        return False
    try:
        with ObjectCache(unit, context) as cache:
            return cache.find() is not None
    except (OSError, KeyError):
        return False


def _precompile(opening: tuple[str, ...], model: Unit, context: Context) -> str | None:
    try:
        header = os.path.join(tempfile.mkdtemp(dir=context.build["scratch"]), "precompiled.h")
        with open(header, "w", encoding="utf-8") as file:
            file.writelines(f"#include <{name}>\n" for name in opening)
    except OSError:
        return None
    unit = grouping.with_source(model, header, header + ".gch")
    unit.self_contained = False
    # gcc keeps the header's dependencies in it only when it is asked to list them.
    argv = [unit.argv[0], "-x", "c++-header", *unit.argv[1:], "-MD", "-MF", header + ".d"]
    context.tell(planned=1)
    outcome = run_admitted(unit, argv, compiler_environment(), context)
    return header if outcome.status == 0 else None
