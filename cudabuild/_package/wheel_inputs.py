"""What a wheel's build read besides its source, and whether that is still the same.

An input is a kind and a name that holds in every environment, such as `file <env>/include/x.h`.
Its state is a short text. A wheel is served only where each of its inputs has the stored state.
"""

from __future__ import annotations

import hashlib
import os
import re
import stat
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path

from .._core.files import read_start
from .._core.masking import is_secret
from .._core.process import Environ, path_entries
from .._core.requirements import canonical_name
from .._core.storage import digest
from .._frontends.installer_cache import is_isolated_environment
from .._host.installed import Distribution, list_distributions
from .._runtime.execute.cache_key import cpu_identity
from .._runtime.rewrite.programs import is_executable
from . import wheel_variables

FILE, FOLDER, PATH, MODULE, PACKAGE = "file", "folder", "path", "module", "package"
LINK, VARIABLE, CPU, PLACE, PLUGINS = "link", "variable", "processor", "place", "plugins"
PROGRAM, LIBRARY, VARIABLES, LOADER = "program", "library", "variables", "loader"
PACKAGES = "packages"
ABSENT = ""
ENVIRONMENT, VIEW, TOOLS, HOME = "<env>", "<view>", "<tools>", "<home>"
PYTHON, STATE = "<python>", "<state>"
_LARGEST_TEXT = 1 << 20
# A link takes only symbols from a shared library. They, and its build id, lie at its start.
_SHARED_LIBRARY_SAMPLE = 16 << 20
_SETUPTOOLS_PLUGIN = re.compile(r"^\[(distutils|setuptools)\.", re.MULTILINE)


class Surroundings:
    """Tells the present state of inputs."""

    def __init__(
        self,
        roots: Mapping[str, Path],
        import_path: Sequence[Path],
        environ: Environ,
        named_in_key: Iterable[Path] = (),
    ) -> None:
        """`roots`: the folders that differ between environments, by a name such as `<env>`.

        One of `named_in_key` keeps its name in a home: colleagues may all use it there.
        """
        self.roots = {name: str(folder) for name, folder in roots.items() if folder.name}
        self.environ = environ
        self._names = {
            spelling: name
            for name, folder in self.roots.items()
            for spelling in (os.path.realpath(folder), folder)
        }
        others = [folder for folder, name in self._names.items() if name != HOME]
        for folder in named_in_key:
            if folder.name and not any(map(folder.is_relative_to, others)):
                for spelling in (os.path.realpath(folder), str(folder)):
                    self._names.setdefault(spelling, spelling)
        longest_first = sorted(self._names, key=len, reverse=True)
        self._any_root = re.compile(f"({'|'.join(map(re.escape, longest_first))})(?![\\w.-])")
        self.folders = longest_first  # the roots, and those named in the key
        self._import_path = import_path
        self._states: dict[str, str] = {}

    def portable(self, path: str) -> str:
        found = self._any_root.match(path)
        if found and path[found.end() :][:1] in ("", "/"):
            return self._names[found[0]] + path[found.end() :]
        return path

    def _portable_text(self, text: str) -> str:
        """If a root's name gets from there into the wheel, the wheel is tied to that root."""
        return self._any_root.sub(lambda found: self._names[found[0]], text)

    @cached_property
    def program_folders(self) -> list[str]:
        """The build's PATH, with its build requirements' programs."""
        entries = [one for one in path_entries("PATH", self.environ) if one.startswith("/")]
        entries[1:1] = [f"{self.roots[TOOLS]}/bin"] if TOOLS in self.roots else []
        return [entry for entry in entries if not is_isolated_environment(entry)]

    def actual(self, portable: str) -> str:
        root, slash, rest = portable.partition("/")
        return self.roots.get(root, root) + slash + rest

    def differences(self, stored: Mapping[str, str]) -> Iterator[str]:
        """Yield each input whose state is not the stored one, as a person would name it."""
        for name, state in stored.items():
            if self.state(name) == state:
                continue
            kind, _, subject = name.partition(" ")
            if kind == VARIABLES:  # each that was set is an input by itself
                added = [n for n in self.state(name).split() if f"{VARIABLE} {n}" not in stored]
                yield from (f"the {VARIABLE} {variable}" for variable in added)
            elif kind == LOADER:
                yield f"whether LD_LIBRARY_PATH has {self.actual(subject)}"
            elif kind == PACKAGES:
                yield "the list of installed packages, which the build went through,"
            elif kind == PLACE:
                yield f"the folder {state}, which the wheel names,"
            else:
                yield f"the {kind} {self.actual(subject)}".strip()

    def first_difference(self, stored: Mapping[str, str]) -> str | None:
        return next(self.differences(stored), None)

    def state(self, name: str) -> str:
        if name not in self._states:
            kind, _, subject = name.partition(" ")
            self._states[name] = self._find_state(kind, subject)
        return self._states[name]

    def _find_state(self, kind: str, subject: str) -> str:
        if (kind, subject) == (FOLDER, f"{ENVIRONMENT}/include") and _is_bare(self.actual(subject)):
            return ABSENT  # venv makes an empty folder in there, and uv does not
        if kind in _STATE_ON_DISK or kind == FILE:
            try:
                if kind == FILE:
                    return self._content(subject)
                return _STATE_ON_DISK[kind](self.actual(subject))
            except (FileNotFoundError, NotADirectoryError):
                return ABSENT
            except OSError as error:  # what lies in a colleague's closed folder, no build finds
                return type(error).__name__ if os.path.lexists(self.actual(subject)) else ABSENT
        if kind == MODULE:
            return self._modules.get(subject, ABSENT)
        if kind == PACKAGE:
            found = self._distributions.get(canonical_name(subject))
            return found.version if found else ABSENT
        if kind == PACKAGES:
            return digest(sorted(one.pin for one in self._distributions.values()))
        if kind == VARIABLE:
            return self._value(subject)
        if kind == VARIABLES:
            return " ".join(wheel_variables.members(subject, self.environ))
        if kind == PROGRAM:
            return self._first(is_executable, self.program_folders, subject)
        if kind == LIBRARY:
            return self._first(os.path.isfile, self._library_folders, subject)
        if kind == LOADER:  # then a binary that is linked there gets it as a run path
            return str(self.actual(subject) in self._library_folders)
        if kind == PLACE:
            return self.actual(subject)
        if kind == PLUGINS:
            return " ".join(
                sorted(one.pin for one in self._distributions.values() if _plugs_in(one))
            )
        return digest(cpu_identity())

    def _value(self, variable: str) -> str:
        """Give a digest. Colleagues can read it, so that of a secret is slow to guess at."""
        value = self.environ.get(variable)
        if value and is_secret(variable, value):
            return hashlib.pbkdf2_hmac("sha256", os.fsencode(value), b"cudabuild", 100_000).hex()
        return digest(value and self._portable_text(_without_isolation(value)))

    def _first(self, test: Callable[[str], bool], folders: Sequence[str], name: str) -> str:
        found = filter(test, (os.path.join(folder, name) for folder in folders))
        return self.portable(os.path.normpath(next(found, "/"))).removesuffix("/")

    def _content(self, portable: str) -> str:
        path = self.actual(portable)
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            return _file_type(path)
        if path != portable and status.st_size < _LARGEST_TEXT:
            content = Path(path).read_bytes()
            if b"\0" not in content and any(os.fsencode(root) in content for root in self._names):
                return digest(self._portable_text(os.fsdecode(content)))  # as in a script's #!
        return _checksum(path, status.st_size)

    @cached_property
    def _library_folders(self) -> list[str]:
        return list(map(os.path.normpath, path_entries("LD_LIBRARY_PATH", self.environ)))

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


def _without_isolation(value: str) -> str:
    """The installer's environment for one build has a new name each time; the key has its pins."""
    return ":".join(entry for entry in value.split(":") if not is_isolated_environment(entry))


def _checksum(path: str, size: int) -> str:
    total = hashlib.sha256(str(size).encode())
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


def _is_bare(folder: str) -> bool:
    return not any(
        files or any(os.path.islink(f"{parent}/{name}") for name in folders)
        for parent, folders, files in os.walk(folder)
    )


def _file_type(path: str) -> str:
    return stat.filemode(os.stat(path).st_mode)[0]


_STATE_ON_DISK = {FOLDER: _listing, PATH: _file_type, LINK: os.readlink}
