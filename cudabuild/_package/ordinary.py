"""Tell ordinary packages from GPU packages, by their source or by a wheel that was built of it."""

from __future__ import annotations

import logging
import re
import tarfile
import zipfile
import zlib
from enum import IntEnum
from pathlib import Path

from .._core.log import logging_errors
from .._core.requirements import canonical_name
from .._core.storage import Storage, digest, file_stamp, try_write_json
from .._host.installed import STAMP_FILE
from .subjects import Subject, SubjectFinder

_log = logging.getLogger(__name__)
_UNREADABLE = (OSError, EOFError, zipfile.BadZipFile, tarfile.TarError, zlib.error)
_GPU_LIBRARIES = b"libc10.so libtorch libcudart.so libcudnn.so libnccl.so libcublas.so".split()
_GPU_MARKS = [b"nv_fatbin\0", *(b"\0" + name for name in _GPU_LIBRARIES)]  # in an ELF string table
_REQUIRES_TORCH = re.compile(rb"^Requires-Dist: *torch(?![\w.-])", re.MULTILINE | re.IGNORECASE)
_BUILD_FILE = re.compile(r"[^/]+/(setup\.py|pyproject\.toml)")
_LARGEST_SEARCHED_ARCHIVE = 8 << 20


class _Evidence(IntEnum):
    NONE = 0
    NEEDS_TORCH = 1  # as does an extension that built no binary, or left it in its tree
    GPU_BINARY = 2


class Classifier:
    """When in doubt a package is not ordinary: the installer then builds it once more."""

    def __init__(self, finder: SubjectFinder, storage: Storage) -> None:
        self.finder = finder
        self._storage = storage

    def examine(self, folder: Path, name: str = "") -> Subject:
        """Read a source tree. `name`: what the installer calls it."""
        subject = self.finder.of_tree(folder)
        self.note(subject, name)
        return subject

    def note(self, subject: Subject, name: str = "") -> None:
        """Remember what a source was found to be, for when only its wheel is at hand."""
        path = self._verdict_file(name or subject.name)
        with logging_errors(_log, f"noting what {subject.name} is", OSError):
            if subject.is_ours:
                path.unlink(missing_ok=True)
            elif not path.exists():
                try_write_json(path, {"value": True})

    def was_ordinary(self, name: str) -> bool:
        """Tell whether the last source of this name was."""
        return self._verdict_file(name).exists()

    def _verdict_file(self, name: str) -> Path:
        return self._storage.cache / "facts-v1" / digest(["ordinary", canonical_name(name)])

    def is_ordinary_source(self, folder: Path) -> bool:
        """For a tree that never changes."""
        key = ["ordinary source", folder, dict(self.finder.request.extra_build_requirements)]
        return bool(self._storage.remember(key, lambda: not self.examine(folder).is_ours))

    def is_ordinary_wheel(self, wheel: Path, archive: Path | None = None) -> bool:
        """`archive`: the sdist that it was built from, if that is on this machine."""
        name = canonical_name(wheel.name.partition("-")[0])
        if self.finder.recipes.named(name):
            return False
        with logging_errors(_log, f"examining {wheel}", *_UNREADABLE):
            key = ["wheel evidence", file_stamp(wheel)]
            evidence = self._storage.remember(key, lambda: int(_search_wheel(wheel)))
            if evidence == _Evidence.GPU_BINARY:
                return False
            if self.was_ordinary(name):
                return True
            return evidence == _Evidence.NONE and not (archive and _mentions_torch(archive))
        return False


def has_gpu_binary(wheel: Path) -> bool:
    return _search_wheel(wheel) is _Evidence.GPU_BINARY


def _search_wheel(path: Path) -> _Evidence:
    found = _Evidence.NONE
    with zipfile.ZipFile(path) as wheel:
        for name in wheel.namelist():
            if name.endswith(f".dist-info/{STAMP_FILE}") or _is_gpu_binary(wheel, name):
                return _Evidence.GPU_BINARY
            is_metadata = name.endswith(".dist-info/METADATA")
            if name.endswith(".pth") or (is_metadata and _REQUIRES_TORCH.search(wheel.read(name))):
                found = _Evidence.NEEDS_TORCH
    return found


def _is_gpu_binary(wheel: zipfile.ZipFile, name: str) -> bool:
    if name.endswith((".cubin", ".fatbin")):
        return True
    if not re.search(r"\.(so[\d.]*|a)$|(^|/)[^./]+$", name):
        return False
    with wheel.open(name) as file:
        data = file.read(4)
        while data and (block := file.read(1 << 20)):
            data = data[-32:] + block
            if any(mark in data for mark in _GPU_MARKS):
                return True
    return False


def _mentions_torch(archive: Path) -> bool:
    is_small = archive.is_file() and archive.stat().st_size <= _LARGEST_SEARCHED_ARCHIVE
    if not (is_small and tarfile.is_tarfile(archive)):
        return False
    with tarfile.open(archive) as tar:
        files = (tar.extractfile(member) for member in tar if _BUILD_FILE.fullmatch(member.name))
        return any(file and b"torch" in file.read() for file in files)
