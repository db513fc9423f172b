"""Which parts of a preprocessed file are code, and whose."""

from __future__ import annotations

import os
import re

TORCH, STANDARD_LIBRARY, OTHER = "torch", "standard library", "other"

_LINE_MARKER = re.compile(r'\n# \d+ "((?:[^"\\\n]|\\.)*)"[^\n]*')
_NOT_CODE = re.compile(
    r'\n#[^\n]*|"(?:(?<=R")([^\s()\\]{0,16})\(.*?\)\1"|[^"\\\n]*(?:\\.[^"\\\n]*)*")'
    r"|'(?:(?<!\w')|(?<=\b[LuU]')|(?<=\bu8'))(?:[^'\\\n]|\\.)+'",
    re.DOTALL,
)


class CannotTrim(Exception):
    """Says why the text has to stay whole."""


def only_code(text: str) -> str:
    """Blank the directives and the insides of literals. Every position stays where it is."""

    def blank(match: re.Match[str]) -> str:
        found = match[0]
        return " " * len(found) if found[0] == "\n" else f'"{" " * (len(found) - 2)}"'

    return _NOT_CODE.sub(blank, text)


def find_regions(text: str, torch_folder: str) -> list[tuple[str, int, int]]:
    """Give each stretch's origin, start and end. `text` starts with a newline."""
    below = os.path.realpath(torch_folder) + "/"
    origins: dict[str, str] = {}
    starts = [(OTHER, 0)]
    for marker in _LINE_MARKER.finditer(text):
        folder = marker[1].rpartition("/")[0]
        if folder not in origins:
            is_torch = (os.path.realpath(_as_path(folder)) + "/").startswith(below)
            is_standard = re.search(r"/include/([\w-]+/)?c\+\+/\d", folder)
            origins[folder] = TORCH if is_torch else STANDARD_LIBRARY if is_standard else OTHER
        # What these launch must be compiled for the GPU, even if only the host's text names it.
        origin = OTHER if marker[1].endswith(".cuh") else origins[folder]
        if origin != starts[-1][0]:
            starts.append((origin, marker.start()))
    ends = [start for _, start in starts[1:]] + [len(text)]
    return [(origin, start, end) for (origin, start), end in zip(starts, ends)]


def _as_path(name: str) -> str:
    """The text has one character for each byte."""
    return os.fsdecode(name.encode("latin-1"))
