"""The size of the caches, and pruning them."""

from __future__ import annotations

import contextlib
import logging
import os
import shutil
import time
from pathlib import Path

from .._core.errors import UserError
from .._core.group_cache import OBJECTS_FOLDER, WHEELS_FOLDER
from .._core.log import logging_errors
from .._core.storage import FACTS_FOLDER, Storage
from .._package import repairs
from .._runtime.execute import store

_log = logging.getLogger(__name__)
_UNUSED_DAYS = 30


def parts(storage: Storage) -> dict[str, Path]:
    return {
        "objects": storage.common / OBJECTS_FOLDER,
        "wheels": storage.common / WHEELS_FOLDER,
        "jit": storage.cache / "jit",
    }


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
    """The least recently used go first, whoever has built them."""
    variants = parts(storage)["wheels"].glob("*/*")
    total = 0
    for folder in sorted(variants, key=lambda f: _last_use(f, "entry.json"), reverse=True):
        total += size_of(folder)
        if total > limit:
            _remove_wheel(folder)


def _remove_wheel(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    with contextlib.suppress(OSError):  # it holds another variant
        folder.parent.rmdir()


def prune(storage: Storage, limit: int) -> None:
    """Half of the limit is for wheels, and half for objects."""
    prune_wheels(storage, limit // 2)
    aging = ("jit", "jobs", "tmp", repairs.FOLDER)
    for folder in (f for part in aging for f in (storage.cache / part).glob("*")):
        if _last_use(folder, "*/*") < time.time() - _UNUSED_DAYS * 86400:
            shutil.rmtree(folder, ignore_errors=True)
    objects = parts(storage)["objects"]
    for path in objects.glob("*"):
        if path.name != store.FORMAT_FOLDER:  # ccache's, which no longer serves
            shutil.rmtree(path, ignore_errors=True)
    with logging_errors(_log, f"trimming {objects}", OSError):
        store.trim(str(objects), limit // 2)


def clear(storage: Storage) -> None:
    """Of a group's objects and wheels, only those go that this user has added."""
    folders = parts(storage)
    if storage.group:
        _clear_own(folders.pop("objects"), folders.pop("wheels"))
    for folder in (*folders.values(), storage.cache / FACTS_FOLDER, storage.cache / repairs.FOLDER):
        shutil.rmtree(folder, ignore_errors=True)
        if size_of(folder):
            fix = "let running builds end, and make sure that you may write there"
            raise UserError(f"cannot remove {folder}", fix, 1)


def _clear_own(objects: Path, wheels: Path) -> None:
    for path in filter(_is_own, objects.glob(f"{store.FORMAT_FOLDER}/*/*")):
        path.unlink(missing_ok=True)
    for folder in filter(_is_own, list(wheels.glob("*/*"))):
        _remove_wheel(folder)


def _is_own(path: Path) -> bool:
    with contextlib.suppress(FileNotFoundError):  # pruned meanwhile
        return path.lstat().st_uid == os.geteuid()
    return False
