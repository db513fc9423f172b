"""Search a log for signatures, and for its first real error."""

from __future__ import annotations

import re
from collections.abc import Iterable
from itertools import islice, takewhile
from typing import NamedTuple

from . import reader
from .signatures import Signature

REAL_ERROR = re.compile(
    r"\berror( #[\w-]+)?\s*:|\bfatal\s*:|\b\w*(Error|Exception): |CMake Error|undefined reference"
    r"|Segmentation fault|\*\*\* .*Stop\.|ERROR: |: not found$|command not found"
)
# What a wrapper says when the thing inside it has failed.
_ECHO = re.compile(
    r"subprocess-exited-with-error|CalledProcessError|Error compiling objects|Error building ext"
    r"|failed with exit (code|status)|returned non-zero exit status|build backend returned an error"
    r"|[Ff]ailed (building|to build)|ld returned \d|Could not build"
    r"|metadata-generation-failed|failed-wheel-build|[wW]arning|dependency resolver|^cudabuild: "
)
_ERROR_WORDS = ("error", "fatal", "undefined reference", "segmentation", "***", "not found")
_LINES_PER_WORD = 2000  # in one block
_NEARBY = 8000  # characters
_LINES_OF_CODE = 6


def is_own_error(line: str) -> bool:
    """Does it say what went wrong, and not only that something below did?"""
    return bool(REAL_ERROR.search(line)) and not _ECHO.search(line)


class Hit(NamedTuple):
    place: tuple[int, int]
    line: str
    signature: Signature
    groups: dict[str, str]


class Scan:
    def __init__(self, known: list[Signature]) -> None:
        self.hits: dict[int, Hit] = {}
        self.first_error: tuple[tuple[int, int], str] | None = None
        self.around_first_error: list[str] = []  # the code that it is about
        self.last_echo = ""
        self.cudabuild_spoke = False
        self._known = known
        self._needs_met: set[int] = set()

    def read(self, number: int, text: str) -> None:
        lowered = text.encode("ascii", "replace").lower().decode()  # keeps every position
        found: dict[str, list[tuple[int, str]]] = {}
        self.cudabuild_spoke |= text.startswith("cudabuild: ") or "\ncudabuild: " in text

        def candidates(words: Iterable[str]) -> list[tuple[int, str]]:
            for word in set(words) - found.keys():
                found[word] = (
                    list(reader.lines_with(word, text, lowered, _LINES_PER_WORD))
                    if word
                    else _all_lines(text)
                )
            return sorted({pair for word in words for pair in found[word]})

        for index, signature in enumerate(self._known):
            if index in self.hits and not signature.needs:
                continue
            for start, line in candidates(signature.words or ("",)):
                match = signature.pattern.search(line)
                if (
                    match
                    and not (index in self._needs_met and index in self.hits)
                    and not line.startswith("cudabuild: ")
                ):
                    self.hits[index] = Hit((number, start), line, signature, match.groupdict(""))
                    if not signature.needs:  # else the last one before the failure is to blame
                        break
            if signature.needs and index not in self._needs_met and self._is_met(index, text):
                self._needs_met.add(index)
        for start, line in candidates(_ERROR_WORDS) if self.first_error is None else []:
            if is_own_error(line):
                self.first_error = (number, start), line
                self.around_first_error = _code_at(text, start)
                break
            self.last_echo = line if REAL_ERROR.search(line) else self.last_echo

    def _is_met(self, index: int, text: str) -> bool:
        needs = self._known[index].needs
        return needs is not None and needs.search(text) is not None

    def ranked(self) -> list[Hit]:
        """Best first: strong before weak, then by place, then by order in the data."""
        valid = [
            (hit.signature.weak, hit.place, index, hit)
            for index, hit in self.hits.items()
            if not hit.signature.needs or index in self._needs_met
        ]
        by_place: dict[tuple[int, int], Hit] = {}
        for *_, hit in sorted(valid, key=lambda entry: entry[:3]):
            by_place.setdefault(hit.place, hit)
        by_code: dict[str, Hit] = {}
        for hit in by_place.values():
            by_code.setdefault(hit.signature.code, hit)
        return list(by_code.values())


def _code_at(text: str, start: int) -> list[str]:
    """Give the lines that a compiler indents below an error, or Python's last frame above it."""
    line, *after = text[start : start + _NEARBY].split("\n")
    margin = " " * (len(line) - len(line.lstrip(" ")))

    def indented(lines: Iterable[str]) -> list[str]:
        below = takewhile(lambda other: other.startswith(f"{margin} ") and other.strip(), lines)
        return [other[len(margin) :].rstrip() for other in islice(below, _LINES_OF_CODE)]

    if not re.match(r"\s*[\w.]*(Error|Exception): ", line):
        return indented(after)
    above = indented(reversed(text[max(0, start - _NEARBY) : start].split("\n")[:-1]))
    frame = next((n for n, other in enumerate(above) if other.startswith('  File "')), None)
    return [] if frame is None else above[frame::-1]


def _all_lines(text: str) -> list[tuple[int, str]]:
    return [(match.start(), match[0].strip()[:3000]) for match in re.finditer(r"[^\n]+", text)]
