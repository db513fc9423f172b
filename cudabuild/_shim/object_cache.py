"""ccache as the store of objects.

ccache misreads nvcc's command lines, and each version in its own way, so it never sees one. It is
asked to "compile" a small file that spells out our key, in depend mode, in a folder of symlinks
with stable names. Its "compiler" fails on a lookup, and on a store hands over the object and the
dependency list that the real compile made.
"""

from __future__ import annotations

import os
import time

from . import cache_key, depfile, process
from .context import Context
from .unit import Unit

STORE_SCRIPT = """#!/bin/sh
case " $* " in *" -E "*) exit 1;; esac
test -e made.o && cp made.o out.o && cp made.d out.d && cat made.txt >&2
"""
_COMMAND = ["-c", "key.c", "-o", "out.o", "-MD", "-MF", "out.d"]
_SETTINGS = {
    "CCACHE_CONFIGPATH": os.devnull,  # a user's sloppiness settings would allow stale objects
    "CCACHE_DEPEND": "1",
    "CCACHE_NOHASHDIR": "1",
    "CCACHE_NOINODECACHE": "1",
    "CCACHE_COMPILERCHECK": "none",
    "CCACHE_SLOPPINESS": "include_file_mtime,include_file_ctime",  # `store` checks these itself
}
_SECONDS_ALLOWED = 60
_PLACE = "place"


class ObjectCache:
    """One unit's lookup and store. Use it as a context manager; any fault is just a miss."""

    def __init__(self, unit: Unit, context: Context) -> None:
        self._unit = unit
        self._context = context
        self._settings = context.build["ccache"]
        self._roots = cache_key.Roots(context)
        self._started = time.time_ns()
        self._replace = False
        temporary = context.build.get("session") or os.environ.get("TMPDIR") or "/tmp"
        self.folder = os.path.join(temporary, f"cudabuild-{os.urandom(8).hex()}")

    def __enter__(self) -> ObjectCache:
        os.mkdir(self.folder, 0o700)
        for name, target in self._roots.folders.items():
            os.symlink(target, self._path(name))
        key = cache_key.describe(self._unit, self._roots, self._context)
        # As hex, since ccache gives up on a file that mentions __TIME__.
        self._write("key.c", f"// {key.encode().hex()}\n".encode())
        # A wheel's build folder means nothing once it is installed; any other folder does.
        in_wheel = self._context.build.get("wheel_site")
        place = [] if in_wheel else sorted(self._roots.folders.values())
        self._write(_PLACE, os.fsencode("\n".join(place)))
        return self

    def __exit__(self, *_error: object) -> None:
        for name in os.listdir(self.folder):
            os.unlink(self._path(name))
        os.rmdir(self.folder)

    def fetch(self) -> bytes | None:
        """Put the cached object in place and give its diagnostics, or None on a miss."""
        hit = self.find()
        if hit is None:
            return None
        files, diagnostics = hit
        _copy(self._path("out.o"), self._unit.output)
        write_depfile(self._unit, files)
        return diagnostics

    def find(self) -> tuple[list[str], bytes] | None:
        for index, store in enumerate([self._settings["dir"], *self._settings["shared"]]):
            extra = {"CCACHE_READONLY": "1", "CCACHE_NOSTATS": "1"} if index else {}
            outcome = self._ccache(store, extra)
            if outcome.status != 0:
                continue
            names = [name for name in depfile.read(self._path("out.d")) if name != _PLACE]
            files = [self._roots.actual(name) for name in names]
            shadows, _, diagnostics = outcome.stderr.partition(b"\n")
            if shadows.decode("latin-1") == cache_key.shadows(self._unit, files, self._roots):
                return files, diagnostics
            self._replace = True
        return None

    def store(self, listed: list[str], diagnostics: bytes) -> None:
        files = [os.path.join(os.getcwd(), name) for name in listed]
        if not files or any(os.stat(file).st_ctime_ns >= self._started for file in files):
            return  # edited while it was being compiled
        names = [self._roots.stable(file) for file in files]
        own_text = b"".join(
            _read(file) for file, name in zip(files, names) if name.startswith(("src", "cwd"))
        ) + _read(self._unit.source)
        if b".incbin" in own_text or b"#embed" in own_text:
            return
        if self._unit.debug or b"__FILE__" in own_text or b"source_location" in own_text:
            names.append(_PLACE)
        shadows = cache_key.shadows(self._unit, files, self._roots)
        depfile.write(self._path("made.d"), ["out.o"], names)
        self._write("made.txt", shadows.encode() + b"\n" + diagnostics)
        os.symlink(os.path.abspath(self._unit.output), self._path("made.o"))
        self._ccache(self._settings["dir"], {"CCACHE_RECACHE": "1"} if self._replace else {})

    def _ccache(self, store: str, extra: dict[str, str]) -> process.Outcome:
        env = {
            "PATH": "/usr/bin:/bin:" + os.environ.get("PATH", ""),
            "LD_LIBRARY_PATH": os.environ.get("LD_LIBRARY_PATH", ""),
            "CCACHE_DIR": store,
            "CCACHE_TEMPDIR": self.folder,
            "CCACHE_MAXSIZE": self._settings["size"],
            **_SETTINGS,
            **extra,
        }
        compiler = os.path.join(self._context.view_dir, "store", "gcc")
        argv = [self._settings["program"], compiler, *_COMMAND]
        return process.run(argv, env, self.folder, _SECONDS_ALLOWED)

    def _path(self, name: str) -> str:
        return os.path.join(self.folder, name)

    def _write(self, name: str, content: bytes) -> None:
        with open(self._path(name), "wb") as file:
            file.write(content)


def write_depfile(unit: Unit, files: list[str]) -> None:
    if unit.depfile:
        targets = unit.dependency_targets or [depfile.escape(unit.output)]
        depfile.write(unit.depfile, targets, files, unit.phony_dependencies)


def _read(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()


def _copy(source: str, target: str) -> None:
    partial = f"{target}.{os.getpid()}.partial"
    with open(partial, "wb") as file:
        file.write(_read(source))
    os.replace(partial, target)
