"""What Linux distributions have in common."""

from __future__ import annotations

import os

MACHINE = os.uname().machine
MULTIARCH = f"{MACHINE}-linux-gnu"
SYSTEM_LIBRARY_FOLDERS = frozenset(
    f"{usr}/{lib}" for usr in ("", "/usr") for lib in ("lib", "lib64", f"lib/{MULTIARCH}")
)


def glibc_version() -> str:
    """Give `glibc 2.36`, or nothing under another C library."""
    return os.confstr("CS_GNU_LIBC_VERSION") or ""
