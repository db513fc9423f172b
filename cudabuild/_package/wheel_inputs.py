"""What a wheel's build read besides its source, and whether that is still the same.

An input is a kind and a name that holds in every environment, such as `file <env>/include/x.h`.
Its state is a short text. A wheel is served only where each of its inputs has the stored state.
"""

from __future__ import annotations

import hashlib
import os
import re
import stat
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path

from .._core.files import read_start
from .._core.process import Environ
from .._core.requirements import canonical_name
from .._core.storage import digest
from .._host.installed import Distribution, list_distributions
from .._runtime.execute.cache_key import cpu_identity

FILE, FOLDER, PATH, MODULE, PACKAGE = "file", "folder", "path", "module", "package"
LINK, VARIABLE, CPU, PLACE, PLUGINS = "link", "variable", "processor", "place", "plugins"
ABSENT = ""
ENVIRONMENT, VIEW, TOOLS, HOME = "<env>", "<view>", "<tools>", "<home>"
# A link takes only symbols from a shared library. They, and its build id, lie at its start.
_SHARED_LIBRARY_SAMPLE = 16 << 20
_SETUPTOOLS_PLUGIN = re.compile(r"^\[(distutils|setuptools)\.", re.MULTILINE)


class Surroundings:
    """Tells the present state of inputs."""

    def __init__(
        self, roots: Mapping[str, Path], import_path: Sequence[Path], environ: Environ
    ) -> None:
        """`roots`: the folders that differ between environments, by a name such as `<env>`."""
        self.roots = {name: str(folder) for name, folder in roots.items()}
        spellings = {
            spelling: name
            for name, folder in self.roots.items()
            for spelling in (os.path.realpath(folder), folder)
        }
        self._longest_first = sorted(spellings.items(), key=lambda item: -len(item[0]))
        self._import_path = import_path
        self._environ = environ
        self._states: dict[str, str] = {}

    def portable(self, path: str) -> str:
        for folder, name in self._longest_first:
            if path == folder or path.startswith(folder + "/"):
                return name + path[len(folder) :]
        return path

    def actual(self, portable: str) -> str:
        root, slash, rest = portable.partition("/")
        return self.roots.get(root, root) + slash + rest

    def first_difference(self, stored: Mapping[str, str]) -> str | None:
        """Give the first input whose state is not the stored one, as a person would name it."""
        for name, state in stored.items():
            if self.state(name) != state:
                kind, _, subject = name.partition(" ")
                return f"the {kind} {self.actual(subject)}".strip()
        return None

    def state(self, name: str) -> str:
        if name not in self._states:
            kind, _, subject = name.partition(" ")
            self._states[name] = self._find_state(kind, subject)
        return self._states[name]

    def _find_state(self, kind: str, subject: str) -> str:
        if kind in _STATE_ON_DISK:
            try:
                return _STATE_ON_DISK[kind](self.actual(subject))
            except (FileNotFoundError, NotADirectoryError):
                return ABSENT
            except OSError as error:
                return type(error).__name__
        if kind == MODULE:
            return self._modules.get(subject, ABSENT)
        if kind == PACKAGE:
            found = self._distributions.get(canonical_name(subject))
            return found.version if found else ABSENT
        if kind == VARIABLE:  # as a digest, since it may be a secret
            return digest(self._environ.get(subject))
        if kind == PLACE:
            return self.actual(subject)
        if kind == PLUGINS:
            return " ".join(
                sorted(one.pin for one in self._distributions.values() if _plugs_in(one))
            )
        return digest(cpu_identity())

    @cached_property
    def _distributions(self) -> dict[str, Distribution]:
        return list_distributions(self._import_path)

    @cached_property
    def _modules(self) -> dict[str, str]:
        """For each top-level name, the folder from which Python would import it."""
        found: dict[str, str] = {}
        for folder in filter(os.path.isdir, self._import_path):
            for entry in os.listdir(folder):
                found.setdefault(entry.partition(".")[0], self.portable(str(folder)))
        return found


def _plugs_in(distribution: Distribution) -> bool:
    """Does setuptools run it in every build, unasked?"""
    return bool(_SETUPTOOLS_PLUGIN.search(read_start(distribution.info / "entry_points.txt")))


def _content(path: str) -> str:
    status = os.stat(path)
    if not stat.S_ISREG(status.st_mode):
        return _file_type(path)
    total = hashlib.sha256(str(status.st_size).encode())
    is_shared_library = re.search(r"\.so(\.\d+)*$", path)
    with open(path, "rb") as file:
        while block := file.read(_SHARED_LIBRARY_SAMPLE):
            total.update(block)
            if is_shared_library:
                break
    return total.hexdigest()[:24]


def _listing(path: str) -> str:
    names = sorted(name for name in os.listdir(path) if name != "__pycache__")
    return digest(names) if names else ABSENT


def _file_type(path: str) -> str:
    return stat.filemode(os.stat(path).st_mode)[0]


_STATE_ON_DISK = {FILE: _content, FOLDER: _listing, PATH: _file_type, LINK: os.readlink}
