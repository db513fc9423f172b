"""Ways to read that raise no event of their own, known by how a build prepares for them."""

from __future__ import annotations

import os
from types import CodeType

from . import journal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

# Functions of the C library, as ctypes looks them up.
_C_READS_VARIABLES = ("getenv", "secure_getenv", "environ")
_C_READS_ANYTHING = ("system", "popen", "fopen", "open", "openat", "posix_spawn", "posix_spawnp")
# Code that has all the names of one of these sets reads Python's own table of the variables.
_RAW_VARIABLES = ({"posix", "environ"}, {"environ", "_data"})
# pkg_resources answers from a list of all distributions, which it has made at its import.
_ASKS_PKG_RESOURCES = {"get_distribution", "require", "working_set", "iter_entry_points"}


def reads_of(event: str, arguments: tuple[Any, ...], source: str) -> Iterator[tuple[str, str]]:
    """Yield the journal's entries for an audit event. `source`: the package's folder."""
    first = arguments[0]
    if event == "exec":
        if isinstance(first, CodeType):
            yield from _reads_of_code(first, source)
    elif event == "sqlite3.connect":
        name = os.fsdecode(first)
        if name.startswith("file:"):
            yield journal.UNSEEN, "it opened a database by a URI"
        elif name not in ("", ":memory:"):
            yield from ((journal.FILES, os.path.abspath(name + end)) for end in ("", "-wal"))
    elif arguments[1] in _C_READS_VARIABLES:
        yield journal.ALL_VARIABLES, "ctypes"
    elif arguments[1] in _C_READS_ANYTHING:
        yield journal.UNSEEN, f"it called {arguments[1]} through ctypes"


def _reads_of_code(code: CodeType, source: str) -> Iterator[tuple[str, str]]:
    file = code.co_filename
    if file.startswith("<frozen") or not os.path.abspath(file).startswith(source + "/"):
        return
    names = set(_names_in(code))
    if any(raw <= names for raw in _RAW_VARIABLES):
        yield journal.ALL_VARIABLES, file
    if "pkg_resources" in names and names & _ASKS_PKG_RESOURCES:
        yield journal.ALL_PACKAGES, file


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)
