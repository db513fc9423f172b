"""Which packages an installer is told to build without its own isolation."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from types import MappingProxyType
from typing import NamedTuple


class Extension(NamedTuple):
    """A GPU package that the command is known to build."""

    name: str
    uses_torch: bool
    folder: Path | None = None
    is_named_in_files: bool = True  # an installer can tell its name without running it


class Isolation(NamedTuple):
    """The default leaves the installer's isolation alone."""

    off_for: frozenset[str] = frozenset()
    is_off: bool = False  # for every package: the hook then isolates the ordinary ones
    guards_torch: bool = False  # an isolated build that asks for torch fails, and downloads none
    names: Mapping[Path, str] = MappingProxyType(
        {}
    )  # of the trees that we name on the command line

    def is_off_for(self, name: str) -> bool:
        return self.is_off or name in self.off_for

    def without(self, name: str) -> Isolation:
        """Take one more package out. If that has not helped before, only taking all out does."""
        if not name or self.is_off_for(name):
            return Isolation(is_off=True)
        return self._replace(off_for=self.off_for | {name})


class IsolationFailure(NamedTuple):
    """The installer could not set up the isolated build of a package."""

    name: str  # empty if it does not know
    folder: Path | None = None  # if it is a working tree
    met_torch_guard: bool = False
    has_wrong_name: bool = False  # its build gave another name than the command line
