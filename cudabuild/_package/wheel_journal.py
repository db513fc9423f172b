"""Turn the journal of a build, and the wheel that it made, into the names of its inputs."""

from __future__ import annotations

import os
import re
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from pathlib import Path

from .._core.files import read_start
from .._host.system import SYSTEM_LIBRARY_FOLDERS
from .._runtime.reads import journal
from . import wheel_inputs, wheel_variables
from .wheel_inputs import Surroundings

_SYSTEM_LIBRARIES = ("/usr/lib", "/lib")
_NO_INPUT = re.compile(
    # These tell of the process or the moment. The rest of them tells what the node has.
    r"^/(proc(?!/driver/)|sys(?!/(class|module)/)|dev(?!/(infiniband|dri|kfd|gdrdrv|cxi)))(/|$)"
    r"|\.(dist|egg)-info(/|$)"  # noted as a package, where one was asked for by name
    r"|/__pycache__(/|$)"
    r"|/pip-modern-metadata-"  # where pip has the metadata written
    r"|/views/\w+/.*/stubs/libcuda\.so$"  # each view makes its own, from the toolkit's cuda.h
    r"|/pip-build-env-|/builds-v\d+/"  # an installer's isolation, whose versions are in the key
)
_SHARED_LIBRARY = re.compile(r"/lib[^/]+\.so(\.\d+)*$")
_BYTE_CODE = re.compile(r"__pycache__/([^/]+?)\.[^./]+(\.opt-\d)?\.pyc$")
_HAS_INCLUDE = re.compile(rb'__has_include(?:_next)?\s*\(\s*[<"]([^>"\n]+)')
# What __FILE__ and debug information leave in a binary. Nothing opens such a path.
_IN_A_HEADER_FOLDER = rb"[\w./+-]*/include(/|\0)"


class UnseenInputs(Exception):
    """The build read something that we cannot compare later; the message says what."""


def list_inputs(
    noted: Mapping[str, Set[str]], own: Sequence[Path], started_ns: int, here: Surroundings
) -> list[str]:
    """`own`: the folders that are no input. The first is the source, which is in the key."""
    if reasons := noted.get(journal.UNSEEN):
        raise UnseenInputs(min(reasons))

    def of(kind: str) -> Set[str]:
        return noted.get(kind, frozenset())

    names = [wheel_inputs.PLUGINS]
    if of(journal.CPU) or "/proc/cpuinfo" in of(journal.FILES):
        names.append(wheel_inputs.CPU)
    if of(journal.ALL_PACKAGES):
        names.append(wheel_inputs.PACKAGES)
    files = {_BYTE_CODE.sub(r"\1.py", path) for path in of(journal.FILES)}
    scripts = [Path(file) for file in files if file.startswith(f"{own[0]}/") and file[-3:] == ".py"]
    programs, tried = _lookups(of(journal.PROGRAMS), here)
    for kind, subjects in (
        (wheel_inputs.VARIABLES, wheel_variables.groups_read(noted)),
        (wheel_inputs.VARIABLE, wheel_variables.variables_read(noted, scripts, here.environ)),
        (wheel_inputs.PROGRAM, programs),
        (wheel_inputs.LIBRARY, of(journal.LIBRARIES)),
    ):
        names += [f"{kind} {subject}" for subject in sorted(subjects)]
    packages = sorted({*of(journal.PACKAGES), *of(journal.MODULES)})
    names += [f"{wheel_inputs.PACKAGE} {name}" for name in packages]
    names += [f"{wheel_inputs.MODULE} {name}" for name in sorted(of(journal.MODULES))]

    made = {_tidy(path) for path in (*of(journal.MADE), *map(str, own))}
    links = _LinksOut(noted, own, made)
    existing = [*own, *map(Path, here.roots.values())]
    above = {str(parent) for folder in existing for parent in folder.parents}  # makedirs tests them
    headers = set(map(_tidy, of(journal.HEADERS)))
    tested = {*of(journal.MISSED), *_tested_names(headers)}
    candidates = {os.path.join(start, name) for start in of(journal.SEARCHED) for name in tested}
    for kind, paths in (
        (wheel_inputs.FILE, {*files, *headers}),
        (wheel_inputs.FOLDER, {*of(journal.FOLDERS), *_searched(headers, of(journal.SEARCHED))}),
        (wheel_inputs.PATH, {*of(journal.PATHS), *candidates, *tried} - above),
        (wheel_inputs.LOADER, _linked_folders(files)),
        (wheel_inputs.LINK, of(journal.LINKS)),
    ):
        tidy = set(map(_tidy, paths))
        for path in sorted(tidy if kind == wheel_inputs.LINK else {*tidy, *links.follow(tidy)}):
            portable = here.portable(path)
            is_own = _lies_in(path, made) and not portable.startswith(f"{wheel_inputs.TOOLS}/")
            if is_own or _NO_INPUT.search(path):
                continue
            if kind == wheel_inputs.FILE and _has_changed_since(path, started_ns):
                raise UnseenInputs(f"{path} changed while it was being built")
            if kind == wheel_inputs.FILE and _stands_for_other_files(path):
                raise UnseenInputs(f"{path} only names the files that were linked")
            names.append(f"{kind} {portable}")
    return names


class _LinksOut:
    """A symbolic link in the source, or one that the build has made, may lead out of them."""

    def __init__(self, noted: Mapping[str, Set[str]], own: Sequence[Path], made: Set[str]) -> None:
        self._starts = {str(own[0]), *map(_tidy, noted.get(journal.MADE, ()))}
        self._own = {*map(os.path.realpath, own), *map(_in_real_folder, made)}
        pairs = (text.partition("\0") for text in noted.get(journal.MADE_LINKS, ()))
        self._made = [(_tidy(link), target) for link, _, target in pairs]  # they may be gone now

    def follow(self, paths: Iterable[str]) -> Iterator[str]:
        """Yield what these paths stand for outside the build."""
        for path in paths:
            ends = [path] if _lies_in(path, self._starts) else []
            ends += [to + path[len(link) :] for link, to in self._made if _lies_in(path, {link})]
            yield from (end for end in map(os.path.realpath, ends) if not _lies_in(end, self._own))


def _in_real_folder(path: str) -> str:
    return os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))


def places_in(
    wheel: Path, here: Surroundings, roots: Iterable[str], own: Sequence[Path] = ()
) -> list[str]:
    """Give the input for each of `roots` whose folder the wheel names: it works only there.

    A path does not count for the home if it lies in a folder that the key names, or in one of
    `own`, which no wheel can rely on.
    """
    patterns = {root: _any_of([here.roots[root]]) for root in roots}
    if wheel_inputs.HOME in patterns:
        home = here.roots[wheel_inputs.HOME]
        inner = [folder for folder in (*map(str, own), *here.folders) if _is_below(folder, home)]
        if inner:
            patterns[wheel_inputs.HOME] = b"(?!%s)%s" % (_any_of(inner), _any_of([home]))
    found: set[str] = set()
    with zipfile.ZipFile(wheel) as archive:
        for member in archive.namelist():
            if member.endswith(".dist-info/cudabuild.json"):
                continue
            content = archive.read(member)
            unless = b"(?!" + _IN_A_HEADER_FOLDER + b")" if content[:4] == b"\x7fELF" else b""
            for root, pattern in patterns.items():
                is_named = any(spelt in content for spelt in _spellings([here.roots[root]]))
                if is_named and re.search(pattern + unless, content):
                    found.add(root)
    return [f"{wheel_inputs.PLACE} {root}" for root in sorted(found)]


def _spellings(folders: Iterable[str]) -> set[bytes]:
    return {os.fsencode(spelt) for one in folders for spelt in (one, os.path.realpath(one))}


def _any_of(folders: Iterable[str]) -> bytes:
    return b"(?:" + b"|".join(map(re.escape, _spellings(folders))) + rb")(?![\w.-])"


def _is_below(folder: str, top: str) -> bool:
    return os.path.realpath(folder).startswith(os.path.realpath(top) + "/")


def _lookups(noted: Set[str], here: Surroundings) -> tuple[set[str], set[str]]:
    """Give the programs that were looked for on the user's PATH, and the other places tried."""
    programs, paths = set[str](), set[str]()
    usual = set(map(os.path.normpath, here.program_folders))
    users = {folder for folder in usual if here.portable(folder) != f"{wheel_inputs.TOOLS}/bin"}
    for name, _, listed in (lookup.partition("\0") for lookup in noted):
        folders = set(map(os.path.normpath, listed.split(":")))
        if folders >= users:
            programs.add(name)
            folders -= usual
        paths.update(os.path.join(folder, name) for folder in folders)
    return programs, paths


def _linked_folders(files: Set[str]) -> set[str]:
    libraries = filter(os.path.isfile, filter(_SHARED_LIBRARY.search, files))
    folders = {os.path.dirname(os.path.normpath(library)) for library in libraries}
    return folders.difference(SYSTEM_LIBRARY_FOLDERS)


def _stands_for_other_files(path: str) -> bool:
    """Is it a thin archive, or a linker script in a library's place that is not the system's?"""
    if not path.endswith((".a", ".so")) or path.startswith(_SYSTEM_LIBRARIES):
        return False
    return read_start(Path(path), 1024).lstrip().startswith(("!<thin>", "/*", "GROUP", "INPUT"))


def _searched(headers: Set[str], search_path: Set[str]) -> Iterator[str]:
    """Yield each folder in which a new file could hide one of the headers, or join them."""
    beside = {os.path.dirname(header) for header in headers}
    below = {""}
    for folder in beside:
        for start in (start for start in search_path if folder.startswith(start + "/")):
            parts = folder[len(start) + 1 :].split("/")
            below.update("/".join(parts[: depth + 1]) for depth in range(len(parts)))
    yield from beside
    yield from search_path
    # One that is missing would show in the listing of the folder above it.
    yield from filter(os.path.isdir, (f"{start}/{rest}" for start in search_path for rest in below))


def _tested_names(headers: Set[str]) -> Iterator[str]:
    for header in filter(os.path.isfile, headers):
        yield from map(os.fsdecode, _HAS_INCLUDE.findall(Path(header).read_bytes()))


def _tidy(path: str) -> str:
    """Drop each `..`, unless one follows a symbolic link and so leads elsewhere."""
    short = os.path.normpath(path)
    return path if ".." in path and os.path.realpath(path) != os.path.realpath(short) else short


def _lies_in(path: str, folders: Set[str]) -> bool:
    while path not in folders and path != os.path.dirname(path):
        path = os.path.dirname(path)
    return path in folders


def _has_changed_since(path: str, moment_ns: int) -> bool:
    """Not by ctime: uv links one file into many environments, and each link changes that."""
    if path.startswith(("/proc/", "/sys/")):  # their time is that of the first look
        return False
    return os.path.isfile(path) and os.stat(path).st_mtime_ns > moment_ns
