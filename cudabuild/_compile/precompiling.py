"""Precompile torch's headers for the files that seem to begin with them.

This only guesses where that pays. The shim proves for each file that the meaning stays the same:
see `_runtime/execute/precompiled.py`.
"""

from __future__ import annotations

import logging
import os
import re
import tempfile

from .._runtime.execute import gcc_options
from .._runtime.execute.line import NotRepeatable
from .._runtime.rewrite.changes import Change
from .._runtime.rewrite.unit import Command, Unit
from .tally import Tally
from .tasks import TaskRunner, group_by_flags, with_source

_log = logging.getLogger(__name__)

_HEAVY_HEADERS = ("torch/extension.h", "torch/torch.h", "torch/all.h", "torch/python.h")
_COMMENTS = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
_INCLUDE = re.compile(r'#\s*include\s*([<"])([^>"]+)[>"]')
_GUARD = re.compile(r"\A\s*#\s*ifndef\s+(\w+)\s+#\s*define\s+\1[ \t]*\n")
_SYSTEM_HEADER = re.compile(r"[a-z_]+|(std\w+|math|string|Python|cuda\w*)\.h|(ATen|c10|torch)/.*")
# Making it takes as long as it saves on three files, and no other core works meanwhile.
_LEAST_FILES_PER_JOB = 3
_MAX_DEPTH = 8


def precompile(
    commands: list[Command], scratch: str, jobs: int, runner: TaskRunner, tally: Tally
) -> dict[str, str]:
    """Make the headers that pay, and return for each source that gains the one to put before it."""
    enough = least_files(jobs)
    headers = {}
    argvs = {command.unit.output: command.argv for command in commands if command.unit}
    plain = [command.unit for command in commands if command.unit and _may_gain(command.unit)]
    for group in group_by_flags(plain):
        if len(group) < enough:
            continue
        for opening, members in _group_by_opening(group, runner.folder).items():
            uncached = runner.find_uncached(members, argvs) if len(members) >= enough else []
            if len(uncached) < enough:
                continue
            tally.add_planned(1)
            header = _make_header(opening, uncached[0], scratch, runner)
            if header:
                headers.update({runner.path(unit.source): header for unit in uncached})
                change = Change(kind="precompiled", subject=opening[-1], files=len(uncached))
                tally.add_changes([change])
    return headers


def least_files(jobs: int) -> int:
    return _LEAST_FILES_PER_JOB * jobs + 1


def _may_gain(unit: Unit) -> bool:
    """Debug information would name the header, and gcc takes it only before any other."""
    levels = [flag for flag in unit.flags if flag.startswith("-g")]
    if levels and levels[-1] != "-g0":
        return False
    try:
        return not gcc_options.read_command(unit.flags, unit.source).forced_headers
    except (NotRepeatable, OSError) as error:
        _log.debug("%s gets no precompiled header: %s", unit.source, error)
        return False


def _group_by_opening(units: list[Unit], cwd: str) -> dict[tuple[str, ...], list[Unit]]:
    groups: dict[tuple[str, ...], list[Unit]] = {}
    for unit in units:
        folders = [os.path.join(cwd, folder) for folder in unit.include_dirs]
        try:
            opening = opening_includes(os.path.join(cwd, unit.source), folders)
        except OSError as error:  # the compiler will say so itself
            _log.debug("cannot read the includes of %s: %s", unit.source, error)
            continue
        if opening:
            groups.setdefault(opening, []).append(unit)
    return groups


def opening_includes(source: str, folders: list[str], depth: int = 0) -> tuple[str, ...]:
    """Return the library headers that a file reads first, up to and with one of torch's.

    The result is empty if anything else comes before that one.
    """
    with open(source, encoding="utf-8-sig", errors="replace") as file:
        text = _COMMENTS.sub(" ", file.read())
    if depth:
        text = _GUARD.sub("", text)
    seen: list[str] = []
    for line in text.split("\n"):
        if line.split() in ([], ["#pragma", "once"]):
            continue
        include = _INCLUDE.fullmatch(line.strip())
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
        if local is None or depth >= _MAX_DEPTH:
            break
        inner = opening_includes(local, folders, depth + 1)
        return (*seen, *inner) if inner else ()
    return ()


def _make_header(
    opening: tuple[str, ...], model: Unit, scratch: str, runner: TaskRunner
) -> str | None:
    try:
        header = os.path.join(tempfile.mkdtemp(dir=scratch), "precompiled.h")
        with open(header, "w", encoding="utf-8") as file:
            file.writelines(f"#include <{name}>\n" for name in opening)
    except OSError as error:
        _log.debug("cannot write a header to precompile: %s", error)
        return None
    unit = with_source(model, header, header + ".gch")
    return header if runner.compile(unit, ["-x", "c++-header"]) else None
