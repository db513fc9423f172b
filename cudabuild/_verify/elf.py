"""What a shared library needs and offers."""

from __future__ import annotations

import functools
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

_FATBIN_MAGIC = 0xBA55ED50
_FATBIN_KINDS = {1: "compute", 2: "sm"}
_FATBIN_SUFFIXES = {1 << 20: "a", 1 << 21: "f"}
_SYMBOL = struct.Struct("<IBBHQQ")
_WEAK = 2
_BIND_NOW = 8


class Library:
    def __init__(self, path: Path) -> None:
        """Raises ValueError for a file that is no 64-bit ELF."""
        # Imported here, so that a build does not wait for them before it starts.
        from elftools.common.exceptions import ELFError
        from elftools.elf.elffile import ELFFile

        self.path = path
        try:
            with path.open("rb") as file:
                self._read(ELFFile(file))
        except (ELFError, OSError, struct.error, OverflowError, AssertionError) as error:
            raise ValueError(f"{path} is not a readable library: {error}") from None

    def _read(self, elf: Any) -> None:
        if elf.elfclass != 64:
            raise ValueError(f"{self.path} is not a 64-bit library")
        self.machine: str = elf["e_machine"]
        sections = {section.name: section for section in elf.iter_sections()}
        tags = list(sections[".dynamic"].iter_tags()) if ".dynamic" in sections else []
        self.needed: list[str] = [tag.needed for tag in tags if tag.entry.d_tag == "DT_NEEDED"]
        self.rpath = [p for t in tags if t.entry.d_tag == "DT_RPATH" for p in t.rpath.split(":")]
        self.runpath = [
            p for t in tags if t.entry.d_tag == "DT_RUNPATH" for p in t.runpath.split(":")
        ]
        flags = sum(tag.entry.d_val for tag in tags if tag.entry.d_tag == "DT_FLAGS")
        self.binds_now = bool(flags & _BIND_NOW)
        self.needed_versions: dict[str, list[str]] = {}
        if ".gnu.version_r" in sections:
            for file, versions in sections[".gnu.version_r"].iter_versions():
                self.needed_versions[file.name] = [version.name for version in versions]
        self._extents: dict[str, tuple[int, int]] = {
            name: (section["sh_offset"], section["sh_size"]) for name, section in sections.items()
        }

    def _section(self, name: str) -> bytes:
        offset, size = self._extents.get(name, (0, 0))
        with self.path.open("rb") as file:
            file.seek(offset)
            return file.read(size)

    @functools.cached_property
    def _names(self) -> bytes:
        return self._section(".dynstr")

    def _symbols(self, defined: bool) -> set[str]:
        # Unpacked here: libtorch has so many that pyelftools' objects would take seconds.
        names, table = self._names, self._section(".dynsym")
        whole = table[: len(table) - len(table) % _SYMBOL.size]
        return {
            names[start : names.find(b"\0", start)].decode("latin-1")
            for start, info, _, section, _, _ in _SYMBOL.iter_unpack(whole)
            if start and bool(section) == defined and (defined or info >> 4 != _WEAK)
        }

    @functools.cached_property
    def defined(self) -> set[str]:
        return self._symbols(defined=True)

    @functools.cached_property
    def undefined(self) -> set[str]:
        return self._symbols(defined=False)

    def defines_version(self, version: str) -> bool:
        return b"\0" + version.encode() + b"\0" in self._names

    def search_folders(self, listed: list[str], origin: Path | None = None) -> list[str]:
        here = str(origin or self.path.resolve().parent)
        return [f.replace("${ORIGIN}", here).replace("$ORIGIN", here) for f in listed if f]

    def gpu_code(self) -> set[str]:
        """sm_80, compute_90 and so on."""
        return {code for name in (".nv_fatbin", "__nv_relfatbin") for code in self._codes(name)}

    def _codes(self, section: str) -> Iterator[str]:
        position, size = self._extents.get(section, (0, 0))
        end = position + size
        with self.path.open("rb") as file:

            def read(offset: int, layout: str) -> tuple[int, ...]:
                file.seek(offset)
                size = struct.calcsize(layout)
                return struct.unpack(layout, file.read(size).ljust(size, b"\0"))

            while position + 16 <= end:
                magic, _, header, length = read(position, "<IHHQ")
                if magic != _FATBIN_MAGIC or not header:
                    position += 8  # padding between two containers
                    continue
                entry, position = position + header, position + header + length
                while entry + 48 <= min(position, end):
                    kind, _, header, length, _, _, _, number, _, _, flags = read(
                        entry, "<HHIQIIIIIIQ"
                    )
                    suffix = "".join(s for bit, s in _FATBIN_SUFFIXES.items() if flags & bit)
                    if kind in _FATBIN_KINDS:
                        yield f"{_FATBIN_KINDS[kind]}_{number}{suffix}"
                    entry += max(header + length, 48)


@functools.cache
def open_library(path: Path) -> Library | None:
    try:
        return Library(path)
    except ValueError:
        return None
