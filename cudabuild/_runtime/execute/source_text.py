"""Find in sources the names that the preprocessor may look up, and the inputs that no list shows.

Comments and skipped branches are read too. A name too many costs one look; one too few would
give a stale object.
"""

from __future__ import annotations

import os
import re

from .line import NotRepeatable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Mapping

_GAP = rb"(?:[ \t]|/\*[^*]*\*/)*"
_HEADER = rb'("[^"\n]+"|<[^>\n]+>)'
_INCLUDE = re.compile(rb"#%b(?:include_next|include|import)\b%b%b?" % (_GAP, _GAP, _HEADER))
_OPERAND = re.compile(rb"%b\(%b(?:%b|(\w+)%b\))?" % (_GAP, _GAP, _HEADER, _GAP))
_DEFINITION = re.compile(rb"\s*#\s*define\s+(\w+)(\([^)]*\))?")
_MACRO_FOR_HEADER = re.compile(rb'define[ \t]+\w+[ \t]+["<]([\w./+-]+\.(?:h\w*|cuh|in[cl]))[">]')
_CLOCKS = re.compile(rb"__(?:DATE|TIME|TIMESTAMP)__")
_READS_A_FILE = re.compile(rb"#%b(?:embed\b|pragma[ \t]+GCC[ \t]+(?:dependency|pch_))" % _GAP)
_ASSEMBLER_INCLUDE = re.compile(rb'\.include(?<![^\s";:(nt]\.include)(?=[\s"\\])(?!\s*=)')
_NOT_IN_ASSEMBLY = b'" \t\r\n\\'  # what may stand between two pieces of one string


class Lookups:
    """The names of headers in some texts."""

    def __init__(self) -> None:
        self.names: set[str] = set()
        self.quoted: dict[str, set[str]] = {}  # by the file beside which the search starts
        self.unplaced: set[str] = set()  # quoted in a macro, which any file may use
        self.computing: set[str] = set()  # the files that include what a macro names
        self.in_macros: set[str] = set()  # what such a macro may stand for


def scan(texts: Mapping[str, bytes], allows_clocks: bool = False) -> Lookups:
    """Read the texts, which are given by their paths. Raises NotRepeatable."""
    lookups = Lookups()
    joined = {path: _join_lines(text) for path, text in texts.items()}
    for path, text in joined.items():
        check_embeds_nothing(path, text)
        if not allows_clocks and _CLOCKS.search(text):
            raise NotRepeatable(f"{path} may use the date or the time")
        for header in set(_INCLUDE.findall(text)):
            if header:
                _add(lookups, header, path)
            else:
                lookups.computing.add(path)
    if lookups.computing:
        for text in joined.values():
            lookups.in_macros.update(map(os.fsdecode, _MACRO_FOR_HEADER.findall(text)))
    _scan_tests_for_headers(joined, lookups)
    return lookups


def text_of_macros(macros: list[str]) -> bytes:
    """Return the source that -D options stand for."""
    return os.fsencode("".join(f"#define {macro.replace('=', ' ', 1)}\n" for macro in macros))


def _join_lines(text: bytes) -> bytes:
    return text.replace(b"\\\r\n", b"").replace(b"\\\n", b"").replace(b"%:", b"#")


def check_embeds_nothing(path: str, text: bytes) -> None:
    lower = text.lower()  # as the assembler reads its directives
    if (
        b"incbin" in lower
        or b".incbin" in lower.translate(None, _NOT_IN_ASSEMBLY)
        or b"__has_embed" in text
        or _ASSEMBLER_INCLUDE.search(lower)
        or _READS_A_FILE.search(text)
    ):
        raise NotRepeatable(f"{path} may read a file that is no header")


def _add(lookups: Lookups, header: bytes, path: str | None) -> None:
    """`path` is the file that looks it up, or None if that may be any."""
    name = os.fsdecode(header[1:-1])
    lookups.names.add(name)
    if header.startswith(b'"'):
        (lookups.quoted.setdefault(path, set()) if path else lookups.unplaced).add(name)


def _scan_tests_for_headers(texts: Mapping[str, bytes], lookups: Lookups) -> None:
    """Add the operands of __has_include, and of the macros that pass theirs on to it."""
    tests = [b"__has_include", b"__has_include_next"]
    for test in tests:  # which grows
        for path, text in texts.items():
            for before, after in _find_word(test, text):
                macro = _DEFINITION.match(before + test)
                operand = _OPERAND.match(after)
                if macro and macro[1] == test:
                    continue
                if operand and operand[1]:
                    _add(lookups, operand[1], None if macro else path)
                elif macro and _passes_on(macro, operand, before):
                    if macro[1] not in tests:
                        tests.append(macro[1])
                elif operand and b"#" in before and b"//" not in before:
                    raise NotRepeatable(f"{path} tests for a header that a macro names")


def _passes_on(macro: re.Match[bytes], operand: re.Match[bytes] | None, before: bytes) -> bool:
    """Is the macro another name for the test, or does it give the test its only parameter?"""
    if operand is None:
        return not before.rstrip(b" \t(").endswith(b"defined")
    return bool(operand[2]) and (macro[2] or b"").strip(b"( \t)") == operand[2]


def _find_word(word: bytes, text: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Yield what stands before and after each use of an identifier on its line."""
    start = text.find(word)
    while start >= 0:
        end = start + len(word)
        line_end = text.find(b"\n", end)
        before = text[text.rfind(b"\n", 0, start) + 1 : start]
        after = text[end : line_end if line_end >= 0 else len(text)]
        if not re.search(rb"\w", before[-1:] + after[:1]):
            yield before, after
        start = text.find(word, end)
