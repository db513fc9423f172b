"""What a shared library needs and offers, read from its ELF tables."""

from __future__ import annotations

import functools
import struct
from pathlib import Path
from typing import Any, NamedTuple

from . import fatbin

_SYMBOL = struct.Struct("<IBBHQQ")  # Elf64_Sym
_RELOCATION = struct.Struct("<QIIq")  # Elf64_Rela, with r_info split into type and symbol
_STB_LOCAL, _STB_WEAK = 0, 2
_DF_BIND_NOW, _DF_1_NOW, _DF_1_NOOPEN = 8, 1, 0x40
_STATIC_TLS_RELOCATION = {"EM_X86_64": 18, "EM_AARCH64": 1030, "EM_PPC64": 73}  # TPOFF64, TPREL
_VER_FLG_BASE, _VER_FLG_WEAK = 1, 2
_HIDDEN_VERSION = 0x8000
_NO_VERSION, _OLDEST_VERSION = 1, 2  # indexes in .gnu.version


class Reference(NamedTuple):
    """A symbol that the loader must find in another library."""

    name: str
    version: str = ""
    soname: str = ""  # of the library that the version belongs to
    is_lazy: bool = False  # a function that RTLD_LAZY looks up only when it is called


class SharedLibrary:
    def __init__(self, path: Path) -> None:
        """Read the dynamic section. Raises ValueError for a file that is no 64-bit ELF."""
        from elftools.common.exceptions import ELFError  # slow to import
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
        self._extents: dict[str, tuple[int, int]] = {
            name: (section["sh_offset"], section["sh_size"]) for name, section in sections.items()
        }
        thread_local = [sections[name] for name in (".tdata", ".tbss") if name in sections]
        self._tls_size: int = sum(section["sh_size"] for section in thread_local)
        self._read_tags(list(sections[".dynamic"].iter_tags()) if ".dynamic" in sections else [])
        self._read_versions(sections.get(".gnu.version_r"), sections.get(".gnu.version_d"))

    def _read_tags(self, tags: list[Any]) -> None:
        def named(kind: str) -> list[Any]:
            return [tag for tag in tags if tag.entry.d_tag == kind]

        self.soname: str = next((tag.soname for tag in named("DT_SONAME")), "")
        self.needed: list[str] = [tag.needed for tag in named("DT_NEEDED")]
        self.rpath = [folder for tag in named("DT_RPATH") for folder in tag.rpath.split(":")]
        self.runpath = [folder for tag in named("DT_RUNPATH") for folder in tag.runpath.split(":")]
        self.forbids_dlopen = any(tag.entry.d_val & _DF_1_NOOPEN for tag in named("DT_FLAGS_1"))
        self.binds_now = (
            bool(named("DT_BIND_NOW"))
            or any(tag.entry.d_val & _DF_BIND_NOW for tag in named("DT_FLAGS"))
            or any(tag.entry.d_val & _DF_1_NOW for tag in named("DT_FLAGS_1"))
        )

    def _read_versions(self, required: Any, defined: Any) -> None:
        self.needed_versions: list[tuple[str, str]] = []  # soname and version
        self._required_by_index: dict[int, tuple[str, str]] = {}
        self._defined_by_index: dict[int, str] = {}
        for library, versions in required.iter_versions() if required else ():
            for version in versions:
                self._required_by_index[version["vna_other"]] = library.name, version.name
                if not version["vna_flags"] & _VER_FLG_WEAK:
                    self.needed_versions.append((library.name, version.name))
        for version, names in defined.iter_versions() if defined else ():
            if not version["vd_flags"] & _VER_FLG_BASE:
                self._defined_by_index[version["vd_ndx"]] = next(names).name

    def _section(self, name: str, entry_size: int = 1) -> bytes:
        offset, size = self._extents.get(name, (0, 0))
        with self.path.open("rb") as file:
            file.seek(offset)
            data = file.read(size)
        return data[: len(data) - len(data) % entry_size]

    @functools.cached_property
    def _symbols(self) -> list[tuple[str, int, bool, int]]:
        """Each dynamic symbol's name, binding, whether it is defined, and version index."""
        # Unpacked here: libtorch has so many that pyelftools' objects would take seconds.
        names = self._section(".dynstr").decode("latin-1")
        table = list(_SYMBOL.iter_unpack(self._section(".dynsym", _SYMBOL.size)))
        indexes = memoryview(self._section(".gnu.version", 2)).cast("H").tolist()
        return [
            (names[start : names.find("\0", start)], info >> 4, bool(section), index)
            for (start, info, _, section, _, _), index in zip(
                table, indexes or [_NO_VERSION] * len(table)
            )
        ]

    @functools.cached_property
    def _definitions(self) -> dict[str, list[int]]:
        found: dict[str, list[int]] = {}
        for name, binding, is_defined, index in self._symbols:
            if is_defined and binding != _STB_LOCAL:
                found.setdefault(name, []).append(index)
        return found

    def _relocated_symbols(self, section: str) -> set[int]:
        table = self._section(section, _RELOCATION.size)
        return {symbol for _, _, symbol, _ in _RELOCATION.iter_unpack(table)}

    @functools.cached_property
    def references(self) -> list[Reference]:
        """The undefined symbols that are not weak and that a relocation really uses."""
        eager, lazy = self._relocated_symbols(".rela.dyn"), self._relocated_symbols(".rela.plt")
        found = []
        for number, (name, binding, is_defined, index) in enumerate(self._symbols):
            is_used = number in eager or number in lazy
            if name and is_used and not is_defined and binding != _STB_WEAK:
                soname, version = self._required_by_index.get(index & ~_HIDDEN_VERSION, ("", ""))
                is_lazy = number not in eager and not self.binds_now
                found.append(Reference(name, version, soname, is_lazy))
        return found

    @functools.cached_property
    def static_tls_size(self) -> int:
        """The bytes of thread-local storage that it needs in the block that ld.so made at start."""
        table = self._section(".rela.dyn", _RELOCATION.size) if self._tls_size else b""
        wanted = _STATIC_TLS_RELOCATION.get(self.machine)
        for _, kind, symbol, _ in _RELOCATION.iter_unpack(table):
            if kind == wanted and (
                symbol == 0 or self._symbols[symbol][2]
            ):  # a variable of its own
                return self._tls_size
        return 0

    def defines(self, reference: Reference) -> bool:
        """Tell whether ld.so would bind the reference here, as check_match in dl-lookup.c does."""
        if ".dynsym" not in self._extents:  # stripped of its section headers: we cannot tell
            return True
        for index in self._definitions.get(reference.name, ()):
            number, is_hidden = index & ~_HIDDEN_VERSION, index & _HIDDEN_VERSION
            version = self._defined_by_index.get(number, "")
            if reference.version:
                if version == reference.version or not (version or is_hidden):
                    return True
            elif not is_hidden or number <= _OLDEST_VERSION:
                return True
        return False

    def has_version(self, version: str) -> bool:
        """A library that defines no version at all passes: ld.so only warns of it."""
        return not self._defined_by_index or version in self._defined_by_index.values()

    @property
    def is_python_extension(self) -> bool:
        return any(name.startswith(("PyInit_", "PyModExport_")) for name in self._definitions)

    @property
    def has_debug_info(self) -> bool:
        return not self._extents.keys().isdisjoint((".debug_info", ".zdebug_info"))

    def gpu_code(self) -> set[str]:
        """Give the GPU code that it holds: sm_80, compute_90 and so on."""
        extents = [self._extents[name] for name in fatbin.SECTIONS if name in self._extents]
        with self.path.open("rb") as file:
            return {code for extent in extents for code in fatbin.list_codes(file, *extent)}
