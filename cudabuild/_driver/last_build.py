"""The last build's record, findings and first errors, as lines for a report.

The record may be of another release, damaged or absent, so nothing in it is taken on trust.
"""

from __future__ import annotations

import itertools
import json
import shlex
from collections.abc import Iterator
from pathlib import Path

from .._core.files import Table
from .._core.storage import Storage
from .._diagnose.explain import reader
from .._diagnose.explain.scan import REAL_ERROR
from .._diagnose.record import build_folders, read_record
from .surroundings import row

_FIRST_KEYS = ("cwd", "status", "modules", "python", "torch", "components", "compilers", "archs")
_LATER_KEYS = ("archs_origin", "levers", "changes", "compiled", "cached", "wheels_reused", "remote")
_MOST_ERRORS = 10
_LAST_LINES = 15
_MOST_MESSAGES = 20
_MOST_BLOCKS = 64  # of a MiB each


def lines(storage: Storage) -> Iterator[str]:
    folders = build_folders(storage)
    if not folders:
        yield f"none is recorded in {storage.state}"
        return
    folder = folders[-1]
    record = read_record(folder)
    yield row("folder", folder)
    if record:
        yield from _record_lines(record)
    else:
        yield "record.json is absent or damaged: the build may be running, or was killed"
    if record.get("status") != 0:
        try:
            yield from _log_lines(folder / "log")
        except OSError as error:
            yield f"the log cannot be read: {error.strerror}"


def _record_lines(record: Table) -> Iterator[str]:
    yield row("command", shlex.join(map(str, _list(record.get("command")))))
    for key in (key for key in (*_FIRST_KEYS, *_LATER_KEYS) if key in record):
        value = record[key]
        if key in ("components", "compilers") and isinstance(value, dict):
            yield from (row(name, _tool_text(tool)) for name, tool in value.items())
        else:
            yield row(key, _text(value))
    if isinstance(timings := record.get("timings"), dict):
        yield row("seconds", _text(timings.get("total")))
    findings = [found for found in _list(record.get("findings")) if isinstance(found, dict)]
    told = [f"{f.get('severity')} [{f.get('code')}]: {f.get('message')}" for f in findings]
    said = [str(text) for text in _list(record.get("messages"))]
    said = [text for text in said if not text.startswith(tuple(told))]
    yield from (row("said", text.partition("\n")[0]) for text in said[:_MOST_MESSAGES])
    yield "findings:" if findings else "no findings"
    yield from (f"{text}\n  fix: {found.get('fix')}" for text, found in zip(told, findings))


def _list(value: object) -> list[object]:
    return value if isinstance(value, list) else []


def _text(value: object) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{key}: {_text(item)}" for key, item in value.items())
    if isinstance(value, list):
        return " ".join(map(_text, value))
    return value if isinstance(value, str) else "none" if value is None else json.dumps(value)


def _tool_text(tool: object) -> str:
    if not isinstance(tool, dict):
        return _text(tool)
    place = tool.get("root") or tool.get("path")
    return f"{tool.get('version') or '-'}  {place}  ({tool.get('origin')})"


def _log_lines(path: Path) -> Iterator[str]:
    errors: dict[str, None] = {}
    last: list[str] = []
    with path.open("rb") as stream:
        for text in itertools.islice(reader.blocks(stream), _MOST_BLOCKS):
            filled = [line for line in map(str.strip, text.split("\n")) if line]
            errors |= dict.fromkeys(filter(REAL_ERROR.search, filled))
            last = [*last, *filled][-_LAST_LINES:]
            if len(errors) >= _MOST_ERRORS:
                break
    if errors:
        yield "the first errors in its log:"
        yield from (f"  {line}" for line in itertools.islice(errors, _MOST_ERRORS))
    elif last:
        yield "no line of its log looks like an error; the last that were read:"
        yield from (f"  {line}" for line in last)
