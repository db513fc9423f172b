"""Where we keep things. State outlives a purge of the caches; both are private to the user,
apart from the objects and wheels in a group's cache.
"""

from __future__ import annotations

import hashlib
import json
import logging
import os
import shlex
import stat
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from .._runtime.execute.group_modes import is_for_group
from . import group_cache
from .config import home
from .errors import UserError
from .origin import Origin, Source
from .process import Environ
from .settings import Settings

_log = logging.getLogger(__name__)

FACTS_FOLDER = "facts-v1"
_LARGEST_JSON = 64 << 20


class Storage(NamedTuple):
    cache: Path  # the user's own
    state: Path
    notes: tuple[str, ...] = ()
    group: Path | None = None  # the group's cache, in which the user's own then lies

    @property
    def common(self) -> Path:
        """The folder that holds the objects and the wheels."""
        return self.group or self.cache

    def remember(self, key: object, compute: Callable[[], Any]) -> Any:
        """A small fact that is slow to find out, kept under all that it depends on."""
        path = self.cache / FACTS_FOLDER / digest(key)
        known = read_json(path)
        if isinstance(known, dict) and "value" in known:
            return known["value"]
        value = compute()
        if value is not None:
            try_write_json(path, {"value": value})
        return value


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:32]


def file_stamp(path: Path | str) -> list[object]:
    """Give a value that changes when the file does, or when it goes."""
    try:
        status = os.stat(path)
    except OSError:
        return [str(path)]
    return [os.path.realpath(path), status.st_size, status.st_mtime_ns]


def read_json(path: Path) -> Any:
    try:
        if path.stat().st_size > _LARGEST_JSON:
            raise ValueError("it is too large to be ours")
        return json.loads(path.read_bytes())
    except FileNotFoundError:
        return None
    except (OSError, ValueError, RecursionError) as error:
        _log.debug("cannot read %s: %s", path, error)
        return None


def try_write_json(path: Path, value: object) -> bool:
    """Write all or nothing. A full quota is told, but is no reason to stop a build."""
    partial = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            partial.write_text(json.dumps(value, indent=1, default=str))
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        _log.debug("cannot write %s: %s", path, error)
        _log.warning("cannot write in %s: %s; going on without", path.parent, error.strerror)
        return False
    return True


def locate_storage(settings: Settings, environ: Environ, origin: Origin | None = None) -> Storage:
    """`origin`: that of `cache_dir`. A folder that the user has named is never replaced."""

    def default(variable: str, below_home: str) -> Path:
        return Path(environ.get(variable) or home(environ) / below_home).absolute() / "cudabuild"

    notes: list[str] = []
    group = None
    cache = Path(settings.cache_dir or default("XDG_CACHE_HOME", ".cache"))
    state = Path(settings.state_dir or default("XDG_DATA_HOME", ".local/share"))
    if _is_of_our_group(cache):
        group = cache.resolve()
        cache = group_cache.join(group)
    elif not _is_usable(cache):
        if settings.cache_dir and origin and origin.source is not Source.SITE_FILE:
            raise _unusable_cache(cache, origin)
        cache = _instead_of(cache, spare_folder(environ) / "cache", "cache_dir", notes)
    if not _is_usable(state):
        state = _instead_of(state, cache / "state", "state_dir", notes)
    return Storage(cache.resolve(), state.resolve(), tuple(notes), group)


def _is_of_our_group(folder: Path) -> bool:
    mode = folder.stat().st_mode if os.access(folder, os.R_OK | os.W_OK | os.X_OK) else 0
    return is_for_group(mode) and stat.S_ISDIR(mode) and not mode & stat.S_IWOTH


def _unusable_cache(folder: Path, origin: Origin) -> UserError:
    start, other = (
        f"cannot use {folder} as the cache ({origin})",
        "name a folder that you can write",
    )
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = folder.stat()
    except FileExistsError:
        return UserError(f"{start}: it is not a folder", other)
    except OSError as error:
        return UserError(f"{start}: {error.strerror}", other)
    quoted, is_own = shlex.quote(str(folder)), status.st_uid == os.geteuid()
    if status.st_mode & stat.S_IWOTH:
        cause = f"{start}: anyone can write to it, and so choose the code that you run"
        return UserError(cause, f"chmod o-w {quoted}" if is_own else "name a folder of your own")
    if is_own or is_for_group(status.st_mode):
        fix = f"{other}, or only read this one, with --shared-cache {quoted}"
        return UserError(f"{start}: you cannot write to it", fix)
    return UserError(
        f"{start}: it is neither yours nor open to a group",
        f"to only read it, use --shared-cache {quoted}; for a cache that several people fill, "
        "make a new folder with `install -d -m 2770 -g GROUP DIR`",
    )


def spare_folder(environ: Environ) -> Path:
    """A private folder on this node, for when the home is read-only or full."""
    for base in (environ.get("TMPDIR"), "/tmp"):
        folder = Path(base or "/tmp", f"cudabuild-{os.geteuid()}")
        if not folder.is_symlink() and _is_usable(folder):
            return folder
    raise UserError("no folder of yours can be written", "set CUDABUILD_CACHE_DIR to one")


def _instead_of(wanted: Path, spare: Path, setting: str, notes: list[str]) -> Path:
    try:
        spare.mkdir(mode=0o700, exist_ok=True)
    except OSError as error:
        cause = f"neither {wanted} nor {spare} can be written: {error.strerror}"
        raise UserError(cause, f"set CUDABUILD_{setting.upper()} to a folder that can") from None
    notes.append(f"{wanted} is not a folder that only you can write; using {spare} ({setting})")
    return spare


def _is_usable(folder: Path) -> bool:
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = folder.stat()
    except OSError as error:
        _log.debug("cannot use %s: %s", folder, error)
        return False
    is_ours = status.st_uid == os.geteuid() and not status.st_mode & 0o002
    return is_ours and os.access(folder, os.W_OK)
