"""C++ standards as compilers spell them."""

from __future__ import annotations

_DRAFT_NAMES = {"98": 3, "0x": 11, "1y": 14, "1z": 17, "2a": 20, "2b": 23, "2c": 26}


def level(spelling: str) -> int | None:
    """17 for c++17, gnu++17 or c++1z; None for what is no C++ standard."""
    dialect, plus, year = spelling.partition("++")
    if not plus or dialect not in ("c", "gnu"):
        return None
    return _DRAFT_NAMES.get(year, int(year) if year.isdecimal() else None)


def raised(spelling: str, least: int) -> str:
    current = level(spelling)
    if current is None or current >= least:
        return spelling
    return f"{spelling.partition('++')[0]}++{least}"
