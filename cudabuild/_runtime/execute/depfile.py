"""Make-style dependency files, as gcc, clang and nvcc write them."""

from __future__ import annotations

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_WORD = r"(?:\\[ #]|\S)+"
_GCC_COLUMNS = 72
_CLANG_COLUMNS = 75


def read(path: str, family: str) -> list[str]:
    """Return the prerequisites of the first rule."""
    with open(path, "rb") as file:
        _, files, _ = _split(os.fsdecode(file.read()))
    return [_unescape(word, family) for word in files]


def rename(text: str, family: str, new_path: Callable[[str], str]) -> str:
    """Return what the compiler writes when its files lie elsewhere, line breaks included."""

    import re

    def rename_word(word: str) -> str:
        path = _unescape(word, family)
        renamed = new_path(path)
        return word if renamed == path else _escape(renamed, family)

    if family == "nvcc":  # it gives each file a line, and does not escape the target
        target, colon, rest = text.partition(" : ")
        return new_path(target) + colon + re.sub(_WORD, lambda word: rename_word(word[0]), rest)
    targets, files, phony_rules = _split(text)
    wrap = _wrap_as_gcc if family == "gcc" else _wrap_as_clang
    rule = wrap(list(map(rename_word, targets)), list(map(rename_word, files)))
    return f"{rule}\n" + re.sub(_WORD, lambda word: rename_word(word[0]), phony_rules)


def _split(text: str) -> tuple[list[str], list[str], str]:
    """Return the first rule's targets and prerequisites as they are written, and what follows."""
    rule, _, rest = text.replace("\\\n", " ").partition("\n")
    targets, _, files = f"{rule} ".partition(": ")
    return _words(targets), _words(files), rest


def _words(text: str) -> list[str]:
    if "\\" not in text:  # as nearly always, which spares the import
        return text.split()
    import re

    return re.findall(_WORD, text)


def _escape(path: str, family: str) -> str:
    if family != "nvcc":
        path = path.replace("$", "$$").replace("#", "\\#")
    return path.replace(" ", "\\ ")


def _unescape(word: str, family: str) -> str:
    if family != "nvcc":
        word = word.replace("$$", "$").replace("\\#", "#")
    return word.replace("\\ ", " ")


def _wrap_as_gcc(targets: list[str], files: list[str]) -> str:
    parts, column = [], 0
    for position, word in enumerate([*targets, *files]):
        width = len(os.fsencode(word))
        if column and column + width > _GCC_COLUMNS:
            parts.append(" \\\n")
            column = 0
        parts.append(f" {word}" if position else word)
        column += width + 1 if position else width
        if position == len(targets) - 1:
            parts.append(":")
            column += 1
    return "".join(parts)


def _wrap_as_clang(targets: list[str], files: list[str]) -> str:
    parts, column = [], 0
    for word in targets:
        width = len(os.fsencode(word))
        if not column:
            gap = ""
        elif column + width + 2 > _CLANG_COLUMNS:
            gap, column = " \\\n  ", 2
        else:
            gap, column = " ", column + 1
        parts.append(gap + word)
        column += width
    parts.append(":")
    column += 1
    for word in files:
        width = len(os.fsencode(_unescape(word, "clang")))
        if column + width + 3 > _CLANG_COLUMNS:
            parts.append(" \\\n ")
            column = 2
        parts.append(f" {word}")
        column += width + 1
    return "".join(parts)
