"""A cache that a group fills: a setgid folder that the group can write.

Its members share objects and wheels. All else lies in `users/UID`, which only that user can enter.
"""

from __future__ import annotations

import contextlib
import os
import shlex
from dataclasses import replace
from pathlib import Path

from .._runtime.execute.group_modes import Modes
from .config import Config
from .errors import UserError
from .files import LARGEST_SETTINGS, check_format, place_of, read_toml
from .origin import Origin, Source
from .settings import convert

OBJECTS_FOLDER, WHEELS_FOLDER = "objects", "wheels-v1"
_SETTINGS_FILE = "group.toml"
_SETTINGS = """\
# The limit of this cache for all who fill it, so that nobody's smaller one prunes the rest.
format = 1
cache_size = "{size}"
"""


def join(cache: Path) -> Path:
    """Give this user's own folder in it. Raises OSError."""
    own = cache / "users" / str(os.geteuid())
    for folder in (cache / OBJECTS_FOLDER, cache / WHEELS_FOLDER, own.parent):
        _make_common(folder)
    own.mkdir(mode=0o700, exist_ok=True)
    status = own.lstat()
    if status.st_uid != os.geteuid() or own.is_symlink():
        raise UserError(f"{own} is not yours", shlex.join(["mv", str(own), f"{own}.not-mine"]))
    if status.st_mode & 0o077:  # someone has run `chmod -R`
        own.chmod(0o700)
    return own


def _make_common(folder: Path) -> None:
    if not folder.exists():
        umask = os.umask(0)  # no chmod afterwards: a member who starts meanwhile finds it open
        try:
            folder.mkdir(mode=folder.parent.stat().st_mode & 0o777, exist_ok=True)
        finally:
            os.umask(umask)
    if not os.access(folder, os.R_OK | os.W_OK | os.X_OK):
        commands = [
            ["chgrp", "-R", f"--reference={folder.parent}", str(folder)],
            ["chmod", "-R", "g+rwX", str(folder)],
            ["find", str(folder), *"-type d -exec chmod g+s {} +".split()],
        ]
        cause = f"{folder} is not open to the group whose cache it is in"
        raise UserError(cause, " && ".join(map(shlex.join, commands)) + "  # as its owner")


def with_group_limit(config: Config, cache: Path) -> Config:
    """The first member's limit becomes the group's."""
    path = cache / _SETTINGS_FILE
    if "cache_size" in config.locks:  # then all members have the same
        return config
    if not path.exists():
        partial = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
        with contextlib.suppress(OSError):  # a full quota; the next member will write it
            partial.write_text(_SETTINGS.format(size=config.settings.cache_size))
            Modes(str(cache)).share(str(partial))
            partial.replace(path)
        partial.unlink(missing_ok=True)
        return config
    stated = check_format(read_toml(path, LARGEST_SETTINGS), path).get("cache_size")
    place = place_of("cache_size", path)
    try:
        size = str(convert("cache_size", stated, ""))
    except ValueError as error:
        raise UserError(f"{place}: {error}", 'write a line such as cache_size = "50G"') from None
    warnings, origin = config.warnings, config.origins.get("cache_size")
    if origin and not origin.is_file and size != config.settings.cache_size:
        warnings += (f"{origin} does not count in a group's cache: {place} says {size}",)
    return config._replace(
        settings=replace(config.settings, cache_size=size),
        origins={**config.origins, "cache_size": Origin(Source.SEARCH, place)},
        warnings=warnings,
    )
