"""C++ standards as compilers spell them."""

from __future__ import annotations

_OTHER_NAMES = {"98": 3, "0x": 11, "1y": 14, "1z": 17, "2a": 20, "2b": 23, "2c": 26}


def parse_standard(spelling: str) -> int | None:
    """Return 17 for c++17, gnu++17 or c++1z, and None for what is no C++ standard."""
    dialect, plus, year = spelling.partition("++")
    if not plus or dialect not in ("c", "gnu"):
        return None
    if year in _OTHER_NAMES:
        return _OTHER_NAMES[year]
    return int(year) if year.isdecimal() else None


def is_below(spelling: str, least: int) -> bool:
    return raise_standard(spelling, least) != spelling


def raise_standard(spelling: str, least: int) -> str:
    """Return the standard `least` in the same dialect, unless `spelling` is that or later."""
    current = parse_standard(spelling)
    if current is None or current >= least:
        return spelling
    return f"{spelling.partition('++')[0]}++{least}"
