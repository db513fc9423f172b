"""The size of the caches, and pruning them."""

from __future__ import annotations

import contextlib
import logging
import os
import shutil
import time
from pathlib import Path

from .._compile.shim_settings import OBJECTS_FOLDER
from .._core.log import logging_errors
from .._core.process import run_and_capture
from .._core.storage import Storage
from .._package import wheel_cache

_log = logging.getLogger(__name__)
PARTS = {"objects": OBJECTS_FOLDER, "wheels": wheel_cache.FOLDER, "jit": "jit"}
_UNUSED_DAYS = 30


def size_of(folder: Path) -> int:
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with contextlib.suppress(FileNotFoundError):  # pruned meanwhile
                total += os.lstat(os.path.join(parent, name)).st_size
    return total


def _last_use(folder: Path, pattern: str) -> float:
    with logging_errors(_log, f"looking at {folder}", OSError):
        return max(path.stat().st_mtime for path in (folder, *folder.glob(pattern)))
    return 0.0


def prune_wheels(storage: Storage, limit: int) -> None:
    """The least recently used go first."""
    variants = (storage.cache / PARTS["wheels"]).glob("*/*")
    total = 0
    for folder in sorted(variants, key=lambda f: _last_use(f, "entry.json"), reverse=True):
        total += size_of(folder)
        if total > limit:
            shutil.rmtree(folder, ignore_errors=True)
            with contextlib.suppress(OSError):  # it holds another variant
                folder.parent.rmdir()


def prune(storage: Storage, limit: int, ccache: Path | None) -> None:
    """Half of the limit is for wheels, and half for objects."""
    prune_wheels(storage, limit // 2)
    for folder in (f for part in ("jit", "jobs", "tmp") for f in (storage.cache / part).glob("*")):
        if _last_use(folder, "*/*") < time.time() - _UNUSED_DAYS * 86400:
            shutil.rmtree(folder, ignore_errors=True)
    objects = storage.cache / OBJECTS_FOLDER
    if ccache and objects.is_dir():
        settings = {"CCACHE_DIR": str(objects), "CCACHE_MAXSIZE": f"{max(1, limit >> 11)}Ki"}
        run_and_capture([ccache, "--cleanup"], settings, timeout=600)
    if size_of(objects) > limit // 2:
        shutil.rmtree(objects, ignore_errors=True)


def clear(storage: Storage) -> None:
    for name in (*PARTS.values(), "facts-v1"):
        shutil.rmtree(storage.cache / name, ignore_errors=True)
