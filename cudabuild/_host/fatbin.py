"""The containers in which nvcc embeds GPU code in a binary."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from typing import IO

SECTIONS = (".nv_fatbin", "__nv_relfatbin")

_MAGIC = 0xBA55ED50
_CONTAINER = struct.Struct("<I2xHQ")  # magic, size of this header, size of the entries
_ENTRY = struct.Struct("<H2xIQ12xI8xQ")  # kind, header size, payload size, architecture, flags
_KINDS = {1: "compute", 2: "sm"}
_SUFFIX_FLAGS = {1 << 20: "a", 1 << 21: "f"}
_ALIGNMENT = 8


def list_codes(file: IO[bytes], offset: int, size: int) -> Iterator[str]:
    """Yield sm_80, compute_90a and so on, for each entry of one section."""
    position, end = offset, offset + size
    while position + _CONTAINER.size <= end:
        magic, header_size, entries_size = _read(file, position, _CONTAINER)
        if magic != _MAGIC or not header_size:
            position += _ALIGNMENT  # padding between two containers
            continue
        start = position + header_size
        position = start + entries_size
        yield from _list_entries(file, start, min(position, end))


def _list_entries(file: IO[bytes], position: int, end: int) -> Iterator[str]:
    while position + _ENTRY.size <= end:
        kind, header_size, payload_size, architecture, flags = _read(file, position, _ENTRY)
        suffix = "".join(letter for flag, letter in _SUFFIX_FLAGS.items() if flags & flag)
        if kind in _KINDS:
            yield f"{_KINDS[kind]}_{architecture}{suffix}"
        position += max(header_size + payload_size, _ENTRY.size)


def _read(file: IO[bytes], offset: int, layout: struct.Struct) -> tuple[int, ...]:
    file.seek(offset)
    return layout.unpack(file.read(layout.size).ljust(layout.size, b"\0"))
