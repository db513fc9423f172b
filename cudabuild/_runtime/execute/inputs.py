"""After a compile, work out all that it read or looked for."""

from __future__ import annotations

import os
import stat

from . import source_text
from .digests import digest_bytes, read_regular_file
from .header_search import PRECOMPILED_ENDINGS, find_candidates
from .line import Line, NotRepeatable
from .manifest import Manifest, digest_layout, stamp_of
from .roots import Roots

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator, Sequence

_COMMAND_LINE = "the command line"
_READ_BY_ALL = ("stdc-predef.h",)
# The code that nvcc generates includes the last two, and its dependency list leaves them out.
_READ_BY_NVCC = (*_READ_BY_ALL, "cuda_runtime.h", "crt/host_runtime.h", "fatbinary_section.h")
_SECOND = 10**9
_SETTLED = 3 * _SECOND  # after this, any file system gives a further change another time


class Inputs:
    """The files that a compile read. Raises NotRepeatable if they may not be all.

    `listed` is the compiler's full dependency list, and `folders` its search path in any order.
    `started` is when the compile began, by the file system's clock.
    """

    def __init__(
        self, listed: Sequence[str], folders: Sequence[str], line: Line, is_cuda: bool, started: int
    ) -> None:
        cwd = os.getcwd()
        self._started = started
        self._folders = list(dict.fromkeys(os.path.join(cwd, folder) for folder in folders))
        self._statuses: dict[str, os.stat_result] = {}
        self._contents: dict[tuple[int, int], bytes] = {}
        self.texts: dict[str, bytes] = {}  # by absolute path
        for name in listed:
            self._read(os.path.join(cwd, name))
        source, *headers = self.texts
        implied = _READ_BY_NVCC if is_cuda else _READ_BY_ALL
        for _, path in find_candidates(self._folders, implied, {}):
            self._read(path)

        lookups = source_text.scan(
            {**self.texts, _COMMAND_LINE: source_text.text_of_macros(line.macros)}
        )
        self._plan_search(lookups, [*line.forced_headers, *implied], cwd)
        self._candidates = find_candidates(self._folders, self._names, self._names_beside)
        self._check_candidates(source, headers)

    def manifest(self, roots: Roots) -> Manifest:
        paths, statuses = list(self.texts), [self._statuses[path] for path in self.texts]
        settled = self._started - _SETTLED
        manifest = Manifest(
            files=list(map(roots.stable, paths)),
            digests=list(map(digest_bytes, self.texts.values())),
            stamps=[stamp_of(s) if s.st_ctime_ns < settled else "" for s in statuses],
            once=[n for n, text in enumerate(self.texts.values()) if b"pragma once" in text],
            folders=list(map(roots.stable, self._folders)),
            names=self._names,
            names_beside={roots.stable(path): names for path, names in self._names_beside.items()},
            layout="",
        )
        manifest.layout = digest_layout(manifest, paths, statuses, self._candidates, roots)
        return manifest

    def _read(self, path: str) -> None:
        if path in self.texts:
            return
        identity = _identity(os.stat(path))
        if identity not in self._contents:
            self._contents[identity] = read_regular_file(path)
        self.texts[path] = self._contents[identity]
        self._statuses[path] = os.stat(path)  # after the read, so that an edit meanwhile shows

    def _plan_search(self, lookups: source_text.Lookups, forced: list[str], cwd: str) -> None:
        beside: dict[str, set[str]] = {cwd: set(forced)}
        for path in self.texts:
            names = beside.setdefault(os.path.dirname(path), set())
            names.update(lookups.quoted.get(path, ()), lookups.unplaced)
        computed: set[str] = set()
        if lookups.computing:
            starts = {os.path.dirname(path) for path in lookups.computing & self.texts.keys()}
            computed = lookups.in_macros | set(_possible_names(self.texts, self._folders, starts))
            self._folders += sorted(starts.difference(self._folders))
        self._names = sorted({*lookups.names, *forced, *computed})
        self._names_beside = {folder: sorted(names) for folder, names in beside.items() if names}

    def _check_candidates(self, source: str, headers: list[str]) -> None:
        sizes = {status.st_size for status in self._statuses.values()}
        met = {source: self._statuses[source]}
        for _, path in self._candidates:
            if path.endswith(PRECOMPILED_ENDINGS):
                raise NotRepeatable(f"the compiler may have read {path}")
            if path not in met and (path in self.texts or os.path.isfile(path)):
                met[path] = self._statuses.get(path) or os.stat(path)
        reached = set(map(_identity, met.values()))
        for path in headers:
            if _identity(self._statuses[path]) not in reached:
                raise NotRepeatable(f"it is not known how {path} was included")
        # A list leaves out a header that was skipped as a copy of another, and may name a link's
        # target in place of the link.
        texts = set(self._contents.values())
        for path, status in met.items():
            if path not in self.texts and status.st_size in sizes:
                if _identity(status) in self._contents or read_regular_file(path) in texts:
                    self._read(path)
        self._check_unchanged({**met, **self._statuses})

    def _check_unchanged(self, statuses: dict[str, os.stat_result]) -> None:
        for path, status in statuses.items():
            if self._is_recent(status):
                raise NotRepeatable(f"{path} changed during the compile, or just before it")
        for path in _with_parents(statuses):
            status = os.lstat(path)
            # Adding a file to a folder sets both of its times; moving the folder sets only one.
            was_moved = status.st_ctime_ns != status.st_mtime_ns
            if self._is_recent(status) and (stat.S_ISLNK(status.st_mode) or was_moved):
                raise NotRepeatable(f"{path} was replaced during the compile")

    def _is_recent(self, status: os.stat_result) -> bool:
        keeps_whole_seconds = status.st_ctime_ns % _SECOND == 0  # as Lustre does
        return status.st_ctime_ns + (_SECOND if keeps_whole_seconds else 0) >= self._started


def _identity(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino


def _with_parents(paths: Iterable[str]) -> set[str]:
    found: set[str] = set()
    for path in paths:
        while path and path not in found:
            found.add(path)
            path = path.rpartition("/")[0]
    return found


def _possible_names(paths: Iterable[str], folders: list[str], starts: set[str]) -> Iterator[str]:
    """Yield each name by which a macro may have included one of the files."""
    spellings = {*folders, *starts, *map(os.path.realpath, folders)}
    prefixes = {os.path.join(folder.removesuffix("/."), "") for folder in spellings}
    for path in paths:
        names = [path[len(prefix) :] for prefix in prefixes if path.startswith(prefix)]
        parts = path.split("/")
        yield from names or ("/".join(parts[start:]) for start in range(1, len(parts)))
