"""A source tree's uses of what the toolkit no longer has."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path

from .._core.data import load_table
from .._core.files import files_in, read_start
from .._core.finding import WARNING, Finding
from .._core.fix import Fix
from .._core.versions import Version, format_version, parse_version

_CODE = {".c", ".cc", ".cpp", ".cxx", ".cu", ".cuh", ".h", ".hpp", ".inc", ".inl", ".pyx"}
_SCRIPTS = {".py", ".bzl", ".tpl", ".cmake", ".txt", ".sh", ".mk"}
_COMMENTS = re.compile(r'"(?:\\.|[^"\\\n])*"|(//[^\n]*|/\*.*?\*/)', re.DOTALL)
_VERSION_TEST = re.compile(r"(CUDA\w*|CUSPARSE|CUB|THRUST|CCCL)\w*_VER|CUDACC_VER")
_VERSIONED_SONAME = re.compile(r"lib(?:cudart|cublas|cublasLt|nvrtc)\.so\.(\d+)[\d.]*")
_MOST_FINDINGS = 200


def check_removed_apis(folder: Path, cuda: Version) -> Iterator[Finding]:
    """Uses of what this toolkit no longer has, outside comments and tests of its version."""
    gone = [row for row in load_table("removed")["api"] if parse_version(row["removed"]) <= cuda]
    rules = [(re.compile(rf"\b(?:{row['pattern']})\b"), row) for row in gone]
    count = 0
    for path in files_in(folder):
        if path.suffix not in _CODE | _SCRIPTS or count >= _MOST_FINDINGS:
            continue
        text = read_start(path)
        present = [(pattern, row) for pattern, row in rules if pattern.search(text)]
        if not present and not _VERSIONED_SONAME.search(text):
            continue
        for number, line in _live_lines(text, is_code=path.suffix in _CODE):
            hits = [
                (f"{match[0]} was removed in CUDA {row['removed']}", f"use {row['use']}")
                for pattern, row in present
                if (match := pattern.search(line))
            ]
            soname = _VERSIONED_SONAME.search(line)
            if soname and int(soname[1]) < cuda[0]:
                hits.append(
                    (f"CUDA {format_version(cuda)} has no {soname[0]}", f"use .so.{cuda[0]}")
                )
            for message, fix in hits:
                count += 1
                # Only the build knows whether it compiles this file.
                yield Finding(
                    "removed-api", WARNING, f"{path}:{number}: {message}", Fix.advice(fix)
                )


def _live_lines(text: str, is_code: bool) -> Iterator[tuple[int, str]]:
    if is_code:
        text = _COMMENTS.sub(lambda m: "\n" * m[0].count("\n") if m[1] else m[0], text)
    guards: list[bool] = []
    for number, line in enumerate(text.split("\n"), 1):
        directive = re.match(r"\s*#\s*(if|elif|endif)", line) if is_code else None
        if directive and directive[1] == "if":
            guards.append(bool(_VERSION_TEST.search(line)) or line.split() == ["#if", "0"])
        elif directive and directive[1] == "endif":
            guards = guards[:-1]
        elif not any(guards) and (is_code or not line.lstrip().startswith("#")):
            yield number, line
