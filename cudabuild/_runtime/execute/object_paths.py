"""Find the build's folders in an object: from __FILE__, or in debug information."""

from __future__ import annotations

import os
import struct

from .line import Line
from .roots import OWN_ROOTS, Roots

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Mapping

_ELF64_LITTLE_ENDIAN = b"\x7fELF\x02\x01"
_SECTION_TABLE = struct.Struct("<40xQ10xHH")  # its offset, an entry's size, the number of entries
_SECTION = struct.Struct("<8xQ16xQ")  # flags, size
_COMPRESSED = 0x800
_PACKED_SECTIONS = (b".gnu.lto_", b".zdebug_", b".llvm.lto")
_FATBIN_MAGIC = struct.pack("<IH", 0xBA55ED50, 1)
_FATBIN = struct.Struct("<6xHQ")  # the size of this header, and of the entries
_FATBIN_ENTRY = struct.Struct("<H2xIQI8xI")  # kind, sizes of header, payload and packed, arch
_CUBIN = 2
_PIECE = 8  # an optimiser may copy a string in pieces of this size
_FILE_MACROS = (b"__FILE__", b"__BASE_FILE__", b"__builtin_FILE", b"source_location")


def roots_in_object(
    content: bytes, line: Line, roots: Roots, listed: list[str], texts: Mapping[str, bytes]
) -> set[str] | None:
    """Return the names of the roots that the object may hold, or None if that may be any.

    `listed` has the inputs as the compiler spelt them, which is what __FILE__ gives.
    """
    hides_device_code = _hides_device_code(content)
    # nvcc makes the symbols that register relocatable device code from the source's path.
    if _hides_host_code(content) or line.is_relocatable:
        return None
    if hides_device_code and line.has_device_debug:
        return None
    held = set()
    for name, folder in roots.longest_first:
        if os.fsencode(folder) in content:
            held.add(name)
            content = content.replace(os.fsencode(folder), b"")
    for name in set(map(roots.name_of, listed)) - {""}:
        start = roots.folders[name][:_PIECE]
        pieces = (os.fsencode(start)[:_PIECE], start.encode("utf-32-le", "replace"))
        if hides_device_code or any(piece in content for piece in pieces):
            held.add(name)
    # The project's own code may keep a path's length or hash, of which the object shows nothing.
    own_texts = (text for path, text in texts.items() if roots.name_of(path) in OWN_ROOTS)
    if any(macro in text for text in own_texts for macro in _FILE_MACROS):
        held.update(name for name in map(roots.name_of, listed) if name in OWN_ROOTS)
    return held


def _hides_host_code(content: bytes) -> bool:
    if not content.startswith(_ELF64_LITTLE_ENDIAN):
        return True
    if any(name in content for name in _PACKED_SECTIONS):
        return True
    offset, size, count = _SECTION_TABLE.unpack_from(content)
    count = count or _SECTION.unpack_from(content, offset)[1]  # too many for the header
    sections = (_SECTION.unpack_from(content, offset + n * size) for n in range(count))
    return any(flags & _COMPRESSED for flags, _ in sections)


def _hides_device_code(content: bytes) -> bool:
    """Strings show only in a cubin that is not compressed: PTX spells them as numbers."""
    entries = list(_list_fatbin_entries(content))
    shown = {architecture for architecture, is_plain_cubin in entries if is_plain_cubin}
    return any(architecture not in shown for architecture, _ in entries)


def _list_fatbin_entries(content: bytes) -> Iterator[tuple[int, bool]]:
    start = content.find(_FATBIN_MAGIC)
    while 0 <= start <= len(content) - _FATBIN.size:
        header_size, size = _FATBIN.unpack_from(content, start)
        position = start + header_size
        end = min(position + size, len(content))
        while position + _FATBIN_ENTRY.size <= end:
            kind, header, payload, packed, arch = _FATBIN_ENTRY.unpack_from(content, position)
            yield arch, kind == _CUBIN and not packed
            position += max(header + payload, _FATBIN_ENTRY.size)
        start = content.find(_FATBIN_MAGIC, start + 1)
