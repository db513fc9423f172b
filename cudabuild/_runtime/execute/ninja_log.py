"""Keep .ninja_log in step with the files that we put out of date.

For a rule with `restat`, as each custom command of CMake is, ninja takes the time from there.
A line is start, end, time, output and a hash (versions 5 to 7), and the last for an output counts.
"""

from __future__ import annotations

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

_NAME = ".ninja_log"
_FIELDS = 5
_TIME, _OUTPUT = 2, 3
_SECOND = 10**9
_MOST_SECONDS = 10**11  # before 1.9, ninja logs seconds


def follow(early: Mapping[str, int], restored: Mapping[str, tuple[int, int]]) -> None:
    """`early`: the times of files out of date. `restored`: the early and own times of others."""
    for folder in _folders_with_logs({os.path.dirname(path) for path in (*early, *restored)}):
        added = []
        for name, lines in _read(f"{folder}/{_NAME}").items():
            path = os.path.normpath(os.path.join(folder, os.fsdecode(name)))
            times = [int(line[_TIME]) for line in lines]
            unit = _SECOND if 0 < max(times) < _MOST_SECONDS else 1
            wanted = times[-1]
            if path in early:
                wanted = early[path] // unit
            elif path in restored and times[-1] == restored[path][0] // unit:
                wanted = times[-2] if len(times) > 1 else restored[path][1] // unit
            if wanted != times[-1]:
                added.append([*lines[-1][:_TIME], b"%d" % wanted, *lines[-1][_OUTPUT:]])
        if added:
            with open(f"{folder}/{_NAME}", "ab", buffering=0) as file:
                file.write(b"".join(b"\t".join(line) + b"\n" for line in added))


def _folders_with_logs(folders: set[str]) -> list[str]:
    around = set()
    for folder in folders:
        while folder not in around:
            around.add(folder)
            folder = os.path.dirname(folder)
    return [folder for folder in around if os.access(f"{folder}/{_NAME}", os.W_OK)]


def _read(log: str) -> dict[bytes, list[list[bytes]]]:
    by_output: dict[bytes, list[list[bytes]]] = {}
    with open(log, "rb") as file:
        for text in file:
            line = text.rstrip(b"\n").split(b"\t")
            if len(line) == _FIELDS and line[_TIME].isdigit():
                by_output.setdefault(line[_OUTPUT], []).append(line)
    return by_output
