"""Digests of source trees."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterable
from pathlib import Path

from .._core.process import Environ, run_and_capture
from .._core.storage import digest
from .._frontends.installer_cache import is_unpacked_by_installer


def digest_files(folder: Path, files: Iterable[Path]) -> str:
    total = hashlib.sha256()
    for path in sorted(files):
        is_link = path.is_symlink() and not path.is_file()
        content = os.fsencode(os.readlink(path)) if is_link else path.read_bytes()
        total.update(os.fsencode(f"{path.relative_to(folder)}\0{len(content)}\0") + content)
    return total.hexdigest()


def top_of_source(folder: Path) -> Path:
    """Give the whole of what the installer unpacked, of which `folder` may be a part."""
    while is_unpacked_by_installer(folder.parent):
        folder = folder.parent
    return folder


def digest_source(folder: Path, environ: Environ) -> str:
    """Digest a tree as the installer unpacked it; give nothing for a working tree.

    A project in a subfolder of a checkout may read all of that checkout.
    """
    if not is_unpacked_by_installer(folder):
        return ""
    top = top_of_source(folder)
    files: list[Path] = []
    for parent, folders, names in os.walk(top):
        folders[:] = [name for name in folders if name != ".git"]
        names += [name for name in folders if os.path.islink(f"{parent}/{name}")]
        files += [Path(parent, name) for name in names if name not in (".git", ".ok")]
    described = ""
    if (top / ".git").exists():  # a version may be made from the commit and the tags
        words = ["git", "describe", "--tags", "--always", "--long", "--abbrev=40"]
        described = run_and_capture(words, environ, cwd=top).stdout
    return digest([digest_files(top, files), described, folder.relative_to(top)])
