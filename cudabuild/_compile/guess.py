"""Guess a compile's seconds from its source, before it has ever been timed.

Only the ratios matter: the forecast finds the machine's speed by itself.
"""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Sequence

_INCLUDE = re.compile(rb'(?m)^\s*#\s*include\s*[<"]([^>"\n]+)[>"]')
# For each family of libraries, by how a header's name begins: what it adds to a C++ file.
_LIBRARIES = (
    {"torch/extension.h": 20, "torch/torch.h": 18, "torch/all.h": 18, "torch/": 10, "ATen/": 8},
    {"cutlass/": 30, "cute/": 30, "thrust/": 3, "cub/": 2},
    {"pybind11/": 3, "Eigen/": 3, "boost/": 3},
)
_LEAST_SECONDS = 0.3
_BYTES_A_SECOND = 4000  # of the source itself
_HEADER_BYTES_A_SECOND = 20_000  # of the package's own headers, which a file uses only in part
_CUDA_FACTOR = 3  # nvcc reads a file three times
_MOST_HEADERS = 50
_MOST_BYTES = 1 << 20


class Guesser:
    """Reads each file once."""

    def __init__(self) -> None:
        self._read = functools.cache(_read)

    def seconds(self, source: str, folders: Sequence[str]) -> float:
        """`folders`: those of the package's own headers."""
        files, names = [source], set[str]()
        for path in files:  # which grows
            for name in self._read(path)[1]:
                if name not in names and len(files) < _MOST_HEADERS and not _is_of_library(name):
                    places = (os.path.join(f, name) for f in (os.path.dirname(path), *folders))
                    files += [place for place in places if os.path.isfile(place)][:1]
                names.add(name)
        own, *headers = (self._read(path)[0] for path in files)
        seconds = _LEAST_SECONDS + own / _BYTES_A_SECOND + sum(headers) / _HEADER_BYTES_A_SECOND
        for costs in _LIBRARIES:
            used = (
                cost for start, cost in costs.items() if any(n.startswith(start) for n in names)
            )
            seconds += max(used, default=0)
        return seconds * (_CUDA_FACTOR if source.endswith(".cu") else 1)


def _is_of_library(name: str) -> bool:
    return any(name.startswith(tuple(costs)) for costs in _LIBRARIES)


def _read(path: str) -> tuple[int, list[str]]:
    """Give a file's size, and the names that it includes."""
    try:
        with open(path, "rb") as file:
            text = file.read(_MOST_BYTES) if os.path.isfile(path) else b""
    except OSError:  # the compiler will say so itself
        return 0, []
    return len(text), list(map(os.fsdecode, _INCLUDE.findall(text)))
