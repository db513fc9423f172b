"""Read text as people save it, TOML with errors that name the line, and source trees."""

from __future__ import annotations

import codecs
import logging
import os
import re
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from .errors import UserError

_log = logging.getLogger(__name__)

Table = dict[str, Any]

_SKIPPED_FOLDERS = {"node_modules", "site-packages", "__pycache__", "CMakeFiles"}
_MOST_FILES = 50_000
LARGEST_TEXT = 16 << 20
LARGEST_SETTINGS = 1 << 20  # TOML takes a second a megabyte to parse
_DEEPEST_TOML = 64
_LONG_DOTTED_KEY = rf"""(?:\.[ \t]*(?:[\w-]+|"[^"\n]*"|'[^'\n]*')[ \t]*){{{4 * _DEEPEST_TOML}}}"""
# A no-break space before any quote on its line: it came with text copied from a web page.
_PASTED_SPACE = re.compile("^[^\"'\n]*\xa0", re.MULTILINE)
_WRONG_FILE = "check that it is the file you mean"
_TYPE_NAMES = {str: "a string", list: "a list", dict: "a table", int: "a whole number"}


def encoding_of(start: bytes) -> str:
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    return "utf-8-sig"


def read_text(path: Path, largest: int = LARGEST_TEXT) -> str:
    data = b""
    try:
        with path.open("rb") as file:
            while len(data) <= largest and (chunk := file.read(1 << 20)):
                data += chunk
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}", "check the path") from None
    if len(data) > largest:
        raise UserError(f"{path} is larger than {largest >> 20} MiB", _WRONG_FILE)
    try:
        text = data.decode(encoding_of(data))
    except UnicodeDecodeError:
        text = data.decode("cp1252", errors="replace")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_start(path: Path, limit: int = 4 << 20) -> str:
    """Give the start of a file for a search; nothing if it is not there."""
    try:
        with path.open("rb") as file:
            data = file.read(limit)
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        return ""
    except OSError as error:
        _log.debug("cannot read %s: %s", path, error)
        return ""
    return data.decode(encoding_of(data), errors="replace").replace("\r\n", "\n")


def files_in(folder: Path, most: int = _MOST_FILES) -> Iterator[Path]:
    """Yield about `most` files of a source tree, without hidden folders and environments."""
    count = 0
    for parent, folders, names in os.walk(folder):
        is_environment = "pyvenv.cfg" in names or "conda-meta" in folders
        kept = sorted(f for f in folders if f[0] != "." and f not in _SKIPPED_FOLDERS)
        folders[:] = [] if is_environment else kept
        yield from (Path(parent, name) for name in sorted(names))
        count += len(names) + 1
        if count > most:
            return


def _plain_spaces(match: re.Match[str]) -> str:
    return match[0].replace("\xa0", " ")


def read_toml(path: Path, largest: int = LARGEST_TEXT) -> Table:
    text = read_text(path, largest)
    if re.search(_LONG_DOTTED_KEY, text):  # the parser's time grows as the square of its parts
        raise _too_deep(path)
    if sys.version_info >= (3, 11):  # late, since most starts read no TOML
        import tomllib
    else:
        import tomli as tomllib
    try:
        table: Table = tomllib.loads(_PASTED_SPACE.sub(_plain_spaces, text))
    except tomllib.TOMLDecodeError as error:
        fix = 'mend that line; text needs straight quotes, as in key = "value"'
        raise UserError(f"{path} is not valid TOML: {error}", fix) from None
    except RecursionError:
        raise _too_deep(path) from None
    except ValueError:  # int() refuses more than 4,300 digits
        raise _too_large_a_number(path) from None
    _check_limits(table, path, 0)
    return table


def _check_limits(value: object, path: Path, depth: int) -> None:
    if depth > _DEEPEST_TOML:
        raise _too_deep(path)
    if isinstance(value, int) and value.bit_length() > 64:
        raise _too_large_a_number(path)
    if isinstance(value, (dict, list)):
        for item in value.values() if isinstance(value, dict) else value:
            _check_limits(item, path, depth + 1)


def _too_deep(path: Path) -> UserError:
    return UserError(f"{path} is nested more than {_DEEPEST_TOML} deep", _WRONG_FILE)


def _too_large_a_number(path: Path) -> UserError:
    lines = enumerate(read_text(path).split("\n"), 1)
    digits = r"[=\[,]\s*[+-]?(0[xob])?[0-9a-fA-F_]{17}"
    place = next((f"{path}:{n}" for n, line in lines if re.search(digits, line)), path)
    return UserError(f"{place}: a number is beyond TOML's 64 bits", "write a smaller one")


def place_of(key: str, path: Path) -> str:
    """`file:line` of a key."""
    pattern = re.compile(rf"(^|[\s.\[{{,])[\"']?{re.escape(key)}[\"']?\s*[=.\]]")
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if pattern.search(line.partition("#")[0]):
            return f"{path}:{number}"
    return str(path)


def closest(word: str, known: Iterable[str], likeness: float = 0.5) -> str | None:
    """Give the known word that may have been meant."""
    import difflib

    return next(iter(difflib.get_close_matches(word, sorted(known), n=1, cutoff=likeness)), None)


def suggest(word: str, known: Collection[str], otherwise: str = "") -> str:
    """Give the fix for a word that is not among the known ones."""
    if close := closest(word, known):
        return f"did you mean {close}?"
    return otherwise or f"use one of {', '.join(sorted(known))}"


def check_table(
    table: object, types: Mapping[str, type], path: Path, required: Iterable[str] = ()
) -> Table:
    if not isinstance(table, dict):
        raise UserError(f"{path}: {table!r} should be a table", "see docs/extending.md")
    for key, value in table.items():
        if key not in types:
            raise UserError(f"{place_of(key, path)}: unknown key {key}", suggest(key, types))
        if not isinstance(value, types[key]):
            wanted = _TYPE_NAMES.get(types[key], "true or false")
            is_one_table = types[key] is list and isinstance(value, dict)
            fix = f"write [[{key}]], or make it a list" if is_one_table else f"make it {wanted}"
            raise UserError(f"{place_of(key, path)}: {key} is {value!r}", fix)
    for key in required:
        if key not in table:
            raise UserError(f"{path}: the key {key} is missing", "see docs/extending.md")
    return table


def check_format(table: Table, path: Path) -> Table:
    """Every stored file may carry `format`; a file without it is of the first."""
    rest = dict(table)
    if rest.pop("format", 1) != 1:
        place = place_of("format", path)
        raise UserError(f"{place}: this cudabuild reads format 1 only", "upgrade cudabuild")
    return rest
