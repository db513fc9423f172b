"""What Linux distributions have in common."""

from __future__ import annotations

import os
from pathlib import Path

MACHINE = os.uname().machine
MULTIARCH = f"{MACHINE}-linux-gnu"
SYSTEM_LIBRARY_FOLDERS = frozenset(
    f"{usr}/{lib}" for usr in ("", "/usr") for lib in ("lib", "lib64", f"lib/{MULTIARCH}")
)
_ELF_MACHINES = {"x86_64": 62, "aarch64": 183, "ppc64le": 21}  # those that CUDA runs on


def is_for_this_cpu(program: Path) -> bool:
    try:
        with program.open("rb") as file:
            return int.from_bytes(file.read(20)[18:], "little") == _ELF_MACHINES.get(MACHINE)
    except OSError:
        return False


def glibc_version() -> str:
    """Give `glibc 2.36`, or nothing under another C library."""
    return os.confstr("CS_GNU_LIBC_VERSION") or ""
