"""A view of uv's cache that has its downloads and its ordinary builds, but no GPU package's.

uv keys a built wheel by its source alone, so it would reuse one under any other torch or toolkit.
"""

from __future__ import annotations

import logging
import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

from .._core.log import logging_errors

_log = logging.getLogger(__name__)
_BUILT_BY_UV = re.compile(r"(sdists|built-wheels|builds|git)-v\d+|\.(tmp|cudabuild).*")
_UNPACKED = (
    r"(/pip-(install|wheel|download)-[^/]+/[^/]+_[0-9a-f]{32}|/pip-req-build-[^/]+"
    r"|/sdists-v\d+/.*?/src|/git-v\d+/checkouts/[^/]+/[^/]+)(/|$)"
)
# Each holds all builds of one package. uv would not follow a link in place of a version's folder.
_ENTRIES = ("pypi/*", "index/*/*", "url/*", "path/*", "editable/*", "git/*")
_DOWNLOADED = ("pypi", "index", "url")
# In a job's cache: the sdists that were fetched for it, unpacked, as no view may share a build.
_FETCHED = ".cudabuild-fetched"


def start_jobs_cache(cache: Path) -> None:
    """From now on, each view of this cache leaves its downloaded sources to the next."""
    (cache / _FETCHED).mkdir(parents=True, exist_ok=True)


def is_unpacked_by_installer(folder: Path) -> bool:
    """Tell whether pip or uv unpacked or cloned this itself. Anything else is a working tree."""
    return re.search(_UNPACKED, str(folder)) is not None


def is_from_index(folder: Path) -> bool:
    """Tell whether uv unpacked this from an index's sdist."""
    return re.search(r"/sdists-v\d+/(pypi|index)/", str(folder)) is not None


def is_isolated_environment(path: str) -> bool:
    """Tell whether a path lies in an environment that pip or uv has made for one build."""
    return re.search(r"/builds-v\d+/\.tmp|/pip-build-env-", path) is not None


class Judge(Protocol):
    def is_ordinary_source(self, folder: Path) -> bool: ...

    def is_ordinary_wheel(self, wheel: Path) -> bool: ...


class _Contents(NamedTuple):
    wheels: list[Path]
    sources: list[Path]

    @property
    def is_empty(self) -> bool:
        return not (self.wheels or self.sources)


def _entries(cache: Path) -> Iterator[Path]:
    for pattern in _ENTRIES:
        yield from filter(Path.is_dir, list(cache.glob(f"sdists-v*/{pattern}")))


def _contents(entry: Path) -> _Contents:
    found = _Contents([], [])
    for parent, folders, names in os.walk(entry):
        found.wheels.extend(Path(parent, name) for name in names if name.endswith(".whl"))
        if "src" in folders:
            folders.remove("src")
            found.sources.append(Path(parent, "src"))
    return found


class CacheView:
    variable = "UV_CACHE_DIR"

    def __init__(self, real: Path, judge: Judge, has_symlinked_installs: bool) -> None:
        """Raises OSError if uv's cache cannot be written."""
        real.mkdir(parents=True, exist_ok=True)
        # Inside the real one, since uv renames files from its cache's top into the linked folders.
        self.folder = Path(tempfile.mkdtemp(prefix=".cudabuild-", dir=real))
        self._real = real
        self._judge = judge
        self._must_stay = has_symlinked_installs  # installed files then lead through the view
        self._linked: dict[Path, list[Path]] = {}  # the entries, and the wheels that each had
        downloads = [path for path in real.iterdir() if not _BUILT_BY_UV.fullmatch(path.name)]
        for path in [*downloads, *real.glob("git-v*/db")]:
            self._link(path)
        if (real / _FETCHED).is_dir():
            shutil.copytree(real / _FETCHED, self.folder, symlinks=True, dirs_exist_ok=True)

    def add_ordinary_builds(self) -> None:
        for entry in _entries(self._real):
            contents = _contents(entry)
            is_fetched = (self.folder / entry.relative_to(self._real)).exists()
            if self._is_ordinary(contents) and not is_fetched:
                self._linked[entry] = contents.wheels
                self._link(entry)

    def _is_ordinary(self, contents: _Contents) -> bool:
        return (
            not contents.is_empty
            and all(map(self._judge.is_ordinary_source, contents.sources))
            and all(map(self._judge.is_ordinary_wheel, contents.wheels))
        )

    def _link(self, path: Path) -> None:
        link = self.folder / path.relative_to(self._real)
        with logging_errors(_log, f"linking {path}", OSError):
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(path)

    def redirect(self, argv: Sequence[str]) -> list[str]:
        """A --cache-dir would override the variable."""
        words = list(argv)
        for index, word in enumerate(argv):
            if word.startswith("--cache-dir="):
                words[index] = f"--cache-dir={self.folder}"
            elif word == "--cache-dir":
                words[index + 1 : index + 2] = [str(self.folder)]
        return words

    def has_ordinary(self, name: str) -> bool:
        """Tell whether an index's package of this name is among the ordinary builds."""
        return any(entry.name == name for entry in self._linked)

    def new_sources(self) -> list[Path]:
        """Give the trees that uv has unpacked or cloned in this view."""
        made = [entry for entry in _entries(self.folder) if not entry.is_symlink()]
        unpacked = [source for entry in made for source in _contents(entry).sources]
        return [*unpacked, *filter(Path.is_dir, self.folder.glob("git-v*/checkouts/*/*"))]

    def store_builds(self) -> None:
        """Move what plain uv would have stored into its cache, but no wheel of a GPU package."""
        for entry, before in self._linked.items():
            for wheel in set(_contents(entry).wheels) - set(before):
                if not self._judge.is_ordinary_wheel(wheel):
                    _remove_wheel(wheel)
        for entry in _entries(self.folder):
            if not entry.is_symlink():
                with logging_errors(_log, f"storing {entry}", OSError):
                    self._store(entry, self._real / entry.relative_to(self.folder))

    def _store(self, entry: Path, place: Path) -> None:
        contents = _contents(entry)
        if not self._is_ordinary(contents):
            if not _contents(place).is_empty:
                return
            # Its metadata stays: with that, plain uv can check a lock without running setup.py.
            for wheel in contents.wheels:
                _remove_wheel(wheel)
            for source in contents.sources:
                shutil.rmtree(source)
        _merge(entry, place)

    def _leave_sources(self) -> None:
        """Keep them without what was made of them, which may be provisional."""
        for entry in _entries(self.folder):
            relative = entry.relative_to(self.folder)
            place = self._real / _FETCHED / relative
            if relative.parts[1] in _DOWNLOADED and not (entry.is_symlink() or place.exists()):
                for source in _contents(entry).sources:
                    for made in set(source.parent.iterdir()) - {source}:
                        _remove(made)
                _merge(entry, place)
        for clones in self.folder.glob("git-v*/db"):
            if not clones.is_symlink():
                _merge(clones, self._real / clones.relative_to(self.folder))

    def close(self) -> None:
        if (self._real / _FETCHED).is_dir():
            self._leave_sources()
        for entry in self.folder.iterdir():
            if _BUILT_BY_UV.fullmatch(entry.name):
                shutil.rmtree(entry, ignore_errors=True)
            elif not entry.is_symlink():  # a kind of download that the real cache lacked
                with logging_errors(_log, f"moving {entry.name} into uv's cache", OSError):
                    _merge(entry, self._real / entry.name)
                    shutil.rmtree(entry, ignore_errors=True)
                    entry.symlink_to(self._real / entry.name)
        if not self._must_stay:
            shutil.rmtree(self.folder, ignore_errors=True)


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink()


def _remove_wheel(wheel: Path) -> None:
    """Remove it, and the link to its unpacked copy."""
    with logging_errors(_log, f"removing {wheel}", OSError):
        for path in [wheel, *filter(Path.is_symlink, wheel.parent.iterdir())]:
            path.unlink()


def _merge(source: Path, place: Path) -> None:
    """Move files over those of another folder. A lock file there may be held, so it stays."""
    if place.is_dir() and source.is_dir() and not source.is_symlink():
        for child in source.iterdir():
            _merge(child, place / child.name)
    elif not (source.name.endswith(".lock") and place.exists()):
        place.parent.mkdir(parents=True, exist_ok=True)
        source.replace(place)
