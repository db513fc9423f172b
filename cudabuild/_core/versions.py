"""Dotted version numbers and byte sizes."""

from __future__ import annotations

import re

Version = tuple[int, ...]
GIB = 1 << 30

_SIZE = re.compile(r"\s*(\d{1,18}(?:\.\d+)?)\s*([KMGT]?)(?:i?B)?\s*", re.IGNORECASE)


def parse_version(text: str) -> Version:
    """(12, 4, 1) for the first dotted number in `text`; empty if there is none."""
    match = re.search(r"[0-9]{1,40}(?:\.[0-9]{1,40})*", text)
    return tuple(map(int, match[0].split("."))) if match else ()


def format_version(version: Version) -> str:
    return ".".join(map(str, version))


def parse_size(text: str, default_unit: str = "G") -> int:
    match = _SIZE.fullmatch(text)
    if not match:
        raise ValueError(f"{text!r} is not a size such as 500M or 16G")
    return int(float(match[1]) * (1 << 10 * (1 + "KMGT".index((match[2] or default_unit).upper()))))


def format_size(size: float) -> str:
    return f"{size / GIB:.1f} GiB" if size >= GIB else f"{size / (1 << 20):.0f} MiB"
