"""The names by which two compiles of one program differ, and marks to stand for them.

The module id names the anonymous namespace and all that is internal, and so ties the host's code
to the device's. nvcc makes it from the source's path, and often from a process number.
"""

from __future__ import annotations

import os
import re

from ..execute.line import NotRepeatable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

_MARK = b"\x01"
_ID_PREFIXES = (b"_GLOBAL__N_", b"_INTERNAL")
# For line tables, PTX spells the names of inlined functions as numbers.
_LISTED_NAME = rb"(info_string\d+:\n)((?:\.b8 [\d,]+\n)+)"
_DECODED_NAME = _MARK + rb"<(\d+) ([^\0]*\0)"
_NUMBERS_A_LINE = (40, 1)  # the second from sm_100 on
_PIECE = 8  # an optimiser may copy a string in pieces of this size


class Spelling:
    """Turns texts into their stable form, and back."""

    def __init__(self, names: Mapping[str, bytes]) -> None:
        """`names`: by their marks, each before those that are a part of it."""
        self._names = dict(names)

    def with_module_id(self, module_id: bytes) -> Spelling:
        names = dict(self._names)
        for prefix in _ID_PREFIXES:
            names |= identifier(prefix.decode(), prefix + module_id)
        return Spelling(names)

    def stable(self, text: bytes) -> bytes:
        if _MARK in text:
            raise NotRepeatable("its text holds a control character")
        if b"info_string" in text:
            text = re.sub(_LISTED_NAME, _decode, text)
        for mark, name in self._names.items():
            text = text.replace(name, _MARK + mark.encode() + _MARK)
        return text

    def actual(self, stable: bytes) -> bytes:
        """Raises KeyError for a name that this compile lacks."""
        text = re.sub(rb"\x01([\w ]+)\x01", lambda found: self._names[found[1].decode()], stable)
        return re.sub(_DECODED_NAME, _encode, text)


def identifier(mark: str, name: bytes) -> dict[str, bytes]:
    """In a mangled name, an identifier has its length before it."""
    return {f"mangled {mark}": b"%d%s" % (len(name), name), mark: name}


def holds(text: bytes, name: bytes) -> bool:
    """Is the name in the text, also as the numbers with which PTX and cudafe++ spell a string?"""
    return name in text or holds_as_numbers(text, name)


def holds_as_numbers(text: bytes, name: bytes) -> bool:
    as_decimals = rb"(?:, ?|\n\.b8 )".join(b"%d" % n for n in name[:_PIECE])
    as_hexadecimals = b",".join(b"0x%x" % n for n in name[:_PIECE])
    return as_hexadecimals in text or re.search(as_decimals, text) is not None


def with_new_number(module_id: bytes) -> bytes:
    """Replace the process number, if there is one, by a random one that is always as long.

    Then a cached id is as unique as a new one, and can be changed inside a cubin.
    """
    found = re.fullmatch(rb"(.*_[0-9a-f]{8}_)\d+", module_id)
    number = int.from_bytes(os.urandom(4), "big") % 10**7
    return b"%s%07d" % (found[1], number) if found else module_id


def _decode(found: re.Match[bytes]) -> bytes:
    name = bytes(map(int, re.findall(rb"(?<=[ ,])\d+", found[2])))
    for width in _NUMBERS_A_LINE:
        if re.fullmatch(rb"[ -~]*\0", name) and _as_numbers(name, width) == found[2]:
            return b"%s%s<%d %s" % (found[1], _MARK, width, name)
    return found[0]


def _encode(found: re.Match[bytes]) -> bytes:
    return _as_numbers(found[2], int(found[1]))


def _as_numbers(name: bytes, width: int) -> bytes:
    lines = (name[n : n + width] for n in range(0, len(name), width))
    return b"".join(b".b8 %s\n" % b",".join(b"%d" % n for n in line) for line in lines)
