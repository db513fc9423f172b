"""What goes with which CUDA version, from `compatibility.toml`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..._core.archs import Arch
from ..._core.data import load_table
from ..._core.versions import Version, format_version, parse_version


def row_for_toolkit(name: str, cuda: Version) -> Any:
    """Give the row of a table that holds for a toolkit, or None."""
    rows = {parse_version(key): row for key, row in load_table("compatibility")[name].items()}
    reached = [version for version in rows if version <= cuda and version[0] == cuda[0]]
    return rows[max(reached)] if reached else None


def torch_index(cuda: Version, gpus: Sequence[Arch]) -> str:
    """Give the index of the newest torch that a toolkit can build for, and that runs on `gpus`."""
    known = load_table("compatibility")["torch"]
    versions = [parse_version(version) for version in known["indexes"]]
    same_major = [version for version in versions if version[:1] == cuda[:1]] or versions[-1:]

    def preference(version: Version) -> tuple[bool, bool, Version]:
        newest = max(row_for_toolkit("architectures", version))
        has_code = all(gpu.number // 10 <= newest // 10 for gpu in gpus)
        return has_code, format_version(version) in known["current"], version

    usable = [version for version in same_major if version <= cuda]
    chosen = max(usable, key=preference, default=same_major[0])
    url: str = known["index_url"].format("".join(map(str, chosen)))
    return url
