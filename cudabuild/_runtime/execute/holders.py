"""Find the files that hold an object's code: archives, copies, and binaries that no shim linked.

make may know only such a file, as when one recipe compiles and archives, or it deletes the object.
It could tell us `$@`, but only through MAKEFLAGS, which some Makefiles paste into commands.
"""

from __future__ import annotations

import mmap
import os
import zlib

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator

STAMP = "stamp"  # the mark of a file that stands for whatever its recipe compiles
_ELF = b"\x7fELF"
_ARCHIVE = b"!<arch>\n"
_MEMBER_HEADER = 60
_FATBIN = b"\x50\xed\x55\xba\x01\x00\x10\x00"  # magic, version, header size; the size follows
_FATBIN_HEADER = 16
_IN_ENVIRONMENTS = {"pyvenv.cfg", "conda-meta"}


def marks_of_object(path: str) -> list[str]:
    """Give a mark for the whole file, and one for its GPU code, which a link leaves as it is."""
    return list(_read_marks(path))


def mark_for_name(path: str) -> str:
    """Give the mark of an object of which only the name is known. Only archives have those."""
    return f"name:{os.path.basename(path)}"


def find_holders(
    folders: Iterable[str], marks: set[str], since: int
) -> Iterator[tuple[str, set[str]]]:
    """Yield each file, not older than `since`, that has some of `marks`, with those."""
    from . import makefile  # whose import of `re` would cost every compile

    stamps: set[str] = set()
    for folder in folders:
        for parent, below, names in os.walk(folder):
            if parent != folder and _IN_ENVIRONMENTS.intersection([*below, *names]):
                below.clear()
                continue
            below[:] = [name for name in below if name != ".git"]
            stamps |= makefile.stamp_names(makefile.read(parent, names))
            for name in names:
                path = os.path.join(parent, name)
                if not _is_new_file(path, since):
                    continue
                if held := marks.intersection([STAMP] if name in stamps else _read_marks(path)):
                    yield path, held


def _is_new_file(path: str, since: int) -> bool:
    try:
        return os.lstat(path).st_mtime_ns >= since and not os.path.islink(path)
    except OSError:  # removed meanwhile
        return False


def _read_marks(path: str) -> Iterator[str]:
    if not os.path.isfile(path):
        return
    try:
        with open(path, "rb") as file:
            start = file.read(len(_ARCHIVE))
            if not start.startswith((_ELF, _ARCHIVE, _FATBIN)):
                return
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
                yield from _members(data) if start == _ARCHIVE else [_mark(data, 0, len(data))]
                yield from _fatbins(data)
    except (OSError, ValueError):  # unreadable or damaged, so no product of this build
        return


def _mark(data: mmap.mmap, start: int, size: int) -> str:
    with memoryview(data) as view:
        return f"{size}:{zlib.crc32(view[start : start + size]):x}"


def _members(data: mmap.mmap) -> Iterator[str]:
    position = len(_ARCHIVE)
    while position + _MEMBER_HEADER <= len(data):
        header, start = data[position : position + _MEMBER_HEADER], position + _MEMBER_HEADER
        size = abs(int(header[48:58]))
        is_name_table = header.startswith(b"// ")
        for name in data[start : start + size].split(b"\n") if is_name_table else [header[:16]]:
            yield mark_for_name(os.fsdecode(name.rstrip(b"/ ")))
        yield _mark(data, start, size)
        position = start + size + size % 2


def _fatbins(data: mmap.mmap) -> Iterator[str]:
    start = data.find(_FATBIN, 0)
    while start >= 0:
        size = int.from_bytes(data[start + len(_FATBIN) : start + _FATBIN_HEADER], "little")
        if start + _FATBIN_HEADER + size <= len(data):
            yield _mark(data, start, _FATBIN_HEADER + size)
        start = data.find(_FATBIN, start + _FATBIN_HEADER)
