"""Write a view's files and links, and mend those that a purge or a crash has spoilt."""

from __future__ import annotations

import contextlib
import logging
import marshal
import os
import struct
from collections.abc import Mapping
from pathlib import Path

_log = logging.getLogger(__name__)
_PYC_HEADER = 16
_ELF_SECTION_TABLE = struct.Struct("=40xQ10xHH")  # its offset, and its entries' size and number


def place_links(folder: Path, links: Mapping[str, str]) -> None:
    for parent in set(map(os.path.dirname, links)):
        os.makedirs(folder / parent, exist_ok=True)
    for name, target in links.items():
        path = f"{folder}/{name}"
        try:
            if os.readlink(path) == target:
                continue
        except FileNotFoundError:
            with contextlib.suppress(FileExistsError):  # another job is mending it too
                os.symlink(target, path)
            continue
        except OSError as error:
            _log.debug("%s is no link: %s", path, error)
        partial = f"{path}.{os.urandom(4).hex()}"
        os.symlink(target, partial)
        os.replace(partial, path)


def place_file(path: Path, text: str) -> None:
    """Write it, unless it is as it should be."""
    content, is_script = os.fsencode(text), text.startswith("#!")
    try:
        if path.read_bytes() == content and (not is_script or os.access(path, os.X_OK)):
            return
        _log.debug("mending %s", path)
    except FileNotFoundError:
        path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{path.name}.{os.urandom(4).hex()}")
    with open(partial, "wb") as file:
        file.write(content)
        if is_script:  # one that a crash left empty would succeed at anything
            file.flush()
            os.fsync(file.fileno())
    partial.chmod(0o755 if is_script else 0o644)
    partial.replace(path)


def remove_damaged_bytecode(folder: Path, tag: str) -> None:
    """Python trusts a .pyc whose first bytes are right. `tag` names this Python's."""
    for path in folder.glob(f"**/*.{tag}.pyc"):
        try:
            marshal.loads(path.read_bytes()[_PYC_HEADER:])
        except (OSError, EOFError, ValueError, TypeError) as error:
            _log.debug("removing %s: %r", path, error)
            path.unlink(missing_ok=True)


def is_whole_library(path: Path) -> bool:
    try:
        content = path.read_bytes()
        offset, size, count = _ELF_SECTION_TABLE.unpack_from(content)
    except (FileNotFoundError, struct.error):
        return False
    return content.startswith(b"\x7fELF") and offset + size * count <= len(content)
