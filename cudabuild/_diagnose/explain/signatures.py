"""Failure signatures: those that ship, and those of a site."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from ..._core.data import DATA, added_files, load_table
from ..._core.errors import UserError
from ..._core.files import check_table

_TYPES: dict[str, type] = dict.fromkeys(
    ("code", "pattern", "needs", "component", "message", "fix"), str
)
_TYPES |= {"words": list, "weak": bool}
_SHIPPED_TYPES = _TYPES | dict.fromkeys(("remedy", "prevented", "tool", "version"), str)


class Signature(NamedTuple):
    code: str
    pattern: re.Pattern[str]
    words: tuple[str, ...]  # one of them is in every line that can match; empty to try all lines
    message: str
    fix: str
    needs: re.Pattern[str] | None = None  # must also be somewhere in the log
    component: str = ""
    weak: bool = False
    # Only in the shipped file, whose head describes them.
    remedy: str = ""
    prevented: str = ""
    tool: str = ""
    version: str = ""


def load(data_dirs: Iterable[Path]) -> list[Signature]:
    shipped = (DATA / "signatures.toml", load_table("signatures"))
    found = []
    for path, content in (*added_files("signatures", data_dirs), shipped):
        for entry in check_table(content, {"signature": list}, path).get("signature", []):
            types = _SHIPPED_TYPES if content is shipped[1] else _TYPES
            check_table(entry, types, path, required=("code", "pattern", "message", "fix"))
            try:
                patterns = {
                    key: re.compile(entry[key]) for key in ("pattern", "needs") if key in entry
                }
            except re.error as error:
                raise UserError(
                    f"{path}: {entry['code']} has a bad pattern: {error}", "mend it"
                ) from None
            words = tuple(str(word).lower() for word in entry.get("words", []))
            found.append(Signature(**{**entry, **patterns, "words": words}))
    found[:0] = _for_repairs()
    for row in load_table("removed")["api"]:
        pattern = re.compile(rf"(?:error|undefined symbol).*?\b(?P<name>{row['pattern']})\b")
        part = "torch" if "in_torch" in row else "CUDA"
        message = f"{{name}} was removed in {part} {row['removed']}"
        fix = (
            f"use {row['use']}; or take a newer release of the package, "
            f"or a {part} before {row['removed']}"
        )
        found.insert(
            0,
            Signature(
                "removed-api",
                pattern,
                ("error:", "error #", "undefined symbol"),
                message,
                fix,
                remedy="" if "in_torch" in row else "older-cuda",
                prevented="it repairs this without editing your files"
                if "is_repaired" in row
                else "",
                version=row["removed"],
            ),
        )
    return found


def _for_repairs() -> Iterator[Signature]:
    """A failure that a repair mends: in a plain build, or behind cudabuild with --no-repair."""
    for row in load_table("repairs")["repair"]:
        if "\\n" not in row["error"]:
            yield Signature(
                "old-source",
                re.compile(rf"^(?=.*\berror\b).*?(?:{row['error']})"),
                ("error",),
                "the source was written for an older torch, CUDA or compiler",
                "leave out --no-repair. If the build calls a compiler of its own, apply the diff "
                "that `cudabuild patch PATH` prints; else this use needs a port",
                prevented=f"it repairs this without editing your files: {row['says']}",
            )
