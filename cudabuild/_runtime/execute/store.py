"""The folder that holds the object cache.

An entry is one file, `v2/KE/KEY.VARIANT`, which is written whole under another name and then
renamed. So nothing is locked, and any number of nodes may read, write and trim at once. It holds a
description, and a content that is only read once the description fits.
"""

from __future__ import annotations

import os
import zlib

from ..rewrite import light_json as json
from .digests import DIGEST_LENGTH, digest_bytes
from .group_modes import Modes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Sequence
    from typing import Any, BinaryIO

FORMAT_FOLDER = "v2"  # release 0.1.0 kept ccache's files beside it
_COUNTER = "added"  # grows by a byte for each block that is stored, until the next trim
_BLOCK = 4096
_TRIM_SHARE = 10  # a trim frees this part of the limit, and is due when that much was added
_MAX_VARIANTS = 16
_LENGTH_BYTES = 8


class DamagedEntry(OSError):
    """A part of an entry is missing, or fails its checksum."""


class Entry:
    """An open entry. It stays readable if another process trims it away."""

    def __init__(self, path: str, file: BinaryIO) -> None:
        self.path = path
        self._file = file
        self.description: dict[str, Any] = json.loads(self._read_part())

    def read_content(self) -> bytes:
        return self._read_part()

    def _read_part(self) -> bytes:
        length = int.from_bytes(self._file.read(_LENGTH_BYTES), "big")
        checksum = self._file.read(DIGEST_LENGTH)
        if length <= os.fstat(self._file.fileno()).st_size:
            packed = self._file.read(length)
            if digest_bytes(packed).encode() == checksum:
                return zlib.decompress(packed)
        raise DamagedEntry(f"{self.path} is damaged")


class Store:
    """Reads and writes `folder`, and only reads the `shared` ones."""

    def __init__(
        self, folder: str, shared: Sequence[str], limit: int, report_fault: Callable[[str], None]
    ) -> None:
        self._folder = folder
        self._shared = shared
        self._limit = limit
        self._report_fault = report_fault

    def entries(self, key: str) -> Iterator[Entry]:
        """Yield a key's entries, the one that was used last first."""
        for folder in (self._folder, *self._shared):
            for path in self._list_variants(folder, key):
                try:
                    with open(path, "rb") as file:
                        yield Entry(path, file)
                except OSError as error:
                    self._report_fault(f"cannot read an entry of the object cache: {error}")

    def mark_as_used(self, entry: Entry) -> None:
        if entry.path.startswith(_bucket(self._folder, "")):
            try:
                os.utime(entry.path)
            except OSError as error:
                self._report_fault(f"cannot mark an entry of the object cache as used: {error}")

    def add(self, key: str, variant: str, description: dict[str, Any], content: bytes) -> None:
        """Add an entry, or replace the one of this variant. Raises OSError."""
        packed = _pack(json.dumps(description).encode()) + _pack(content)
        if len(packed) > self._limit:
            return
        bucket = _bucket(self._folder, key)
        modes, entry = Modes(self._folder), os.path.join(bucket, f"{key}.{variant}")
        modes.make_folder(bucket)
        write_atomically(entry, packed)
        modes.share(entry)
        for path in self._list_variants(self._folder, key)[_MAX_VARIANTS:]:
            _remove(path)
        with open(os.path.join(self._folder, FORMAT_FOLDER, _COUNTER), "ab") as counter:
            modes.share(counter.name)
            counter.write(b"." * _count_blocks(len(packed)))
            added = counter.tell() * _BLOCK
        if added > self._limit // _TRIM_SHARE:
            trim(self._folder, self._limit)

    def _list_variants(self, folder: str, key: str) -> list[str]:
        bucket = _bucket(folder, key)
        try:
            names = [name for name in os.listdir(bucket) if name.startswith(key)]
        except FileNotFoundError:
            return []
        except OSError as error:
            self._report_fault(f"cannot read the object cache in {folder}: {error}")
            return []
        paths = [os.path.join(bucket, name) for name in names]
        return [path for _, _, path in _newest_first(paths)]


def trim(folder: str, limit: int) -> None:
    """Remove the files that were used longest ago, until there is room below the limit."""
    top = os.path.join(folder, FORMAT_FOLDER)
    _remove(os.path.join(top, _COUNTER))  # first, so that other writers start no trim too
    paths = [os.path.join(parent, name) for parent, _, names in os.walk(top) for name in names]
    room = limit - limit // _TRIM_SHARE
    for _, size, path in _newest_first(paths):
        room -= _count_blocks(size) * _BLOCK
        if room < 0:
            _remove(path)


def write_atomically(path: str, content: bytes) -> None:
    """Make a new file with the mode that a compiler gives it, or leave nothing behind."""
    partial = os.path.join(os.path.dirname(path), f".cudabuild-{os.urandom(8).hex()}")
    try:
        with open(partial, "xb") as file:
            file.write(content)
        os.replace(partial, path)
    except BaseException:  # a signal too
        _remove(partial)
        raise


def _bucket(folder: str, key: str) -> str:
    return os.path.join(folder, FORMAT_FOLDER, key[:2])


def _pack(content: bytes) -> bytes:
    packed = zlib.compress(content, 1)
    return len(packed).to_bytes(_LENGTH_BYTES, "big") + digest_bytes(packed).encode() + packed


def _count_blocks(size: int) -> int:
    return size // _BLOCK + 1


def _newest_first(paths: list[str]) -> list[tuple[int, int, str]]:
    """Return each file's time, size and path."""
    files = []
    for path in paths:
        try:
            status = os.stat(path)
        except OSError:  # another process has trimmed it
            continue
        files.append((status.st_mtime_ns, status.st_size, path))
    return sorted(files, reverse=True)


def _remove(path: str) -> None:
    try:
        os.unlink(path)
    except FileNotFoundError:  # another process was first
        pass
