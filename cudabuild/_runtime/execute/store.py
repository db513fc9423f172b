"""ccache as the store of objects.

ccache misreads nvcc's command lines, and each version in its own way, so it never sees one. It is
asked to "compile" a small file that spells out our key, in depend mode, in a folder of symlinks
with stable names. Its "compiler" fails on a lookup, and on a store hands over the object and the
dependency list that the real compile made.
"""

from __future__ import annotations

import os
import time

from ..protocol import ShimSettings
from ..rewrite.inputs import ViewFacts
from ..rewrite.unit import Unit
from . import cache_key, depfile
from .process import Outcome, run_and_capture
from .store_script import STORE_SCRIPT_PATH

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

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
_READ_ONLY = {"CCACHE_READONLY": "1", "CCACHE_NOSTATS": "1"}
_PLACE = "place"  # a file that names the build's folders, for objects that name them too


class CacheEntry:
    """One unit's lookup and store, as a context manager. A fault raises OSError or KeyError."""

    def __init__(
        self,
        unit: Unit,
        view: ViewFacts,
        settings: ShimSettings,
        environ: dict[str, str],
        report_fault: Callable[[str], None],
    ) -> None:
        assert settings.ccache is not None
        self._unit = unit
        self._view = view
        self._settings = settings
        self._ccache = settings.ccache
        self._environ = environ
        self._report_fault = report_fault
        self._roots = cache_key.Roots(settings.roots, view.folder)
        self._started = time.time_ns()
        self._is_outdated = False
        temporary = settings.session or environ.get("TMPDIR") or "/tmp"
        self.folder = os.path.join(temporary, f"cudabuild-{os.urandom(8).hex()}")

    def __enter__(self) -> CacheEntry:
        os.mkdir(self.folder, 0o700)
        for name, target in self._roots.folders.items():
            os.symlink(target, self._path(name))
        key = cache_key.make_key(
            self._unit, self._roots, self._environ, self._view.identity, self._settings.torch
        )
        # As hex, since ccache gives up on a file that mentions __TIME__.
        _write_file(self._path("key.c"), f"// {key.encode().hex()}\n".encode())
        # A wheel's build folder means nothing once it is installed; any other folder does.
        place = [] if self._settings.wheel_site else sorted(self._roots.folders.values())
        _write_file(self._path(_PLACE), os.fsencode("\n".join(place)))
        return self

    def __exit__(self, *_error: object) -> None:
        for name in os.listdir(self.folder):
            os.unlink(self._path(name))
        os.rmdir(self.folder)

    def fetch(self) -> bytes | None:
        """Put the cached object in place and return its diagnostics, or None on a miss."""
        hit = self.find()
        if hit is None:
            return None
        files, diagnostics = hit
        partial = f"{self._unit.output}.{os.getpid()}.partial"
        _write_file(partial, _read_file(self._path("out.o")))
        os.replace(partial, self._unit.output)
        depfile.write_for_unit(self._unit, files)
        return diagnostics

    def find(self) -> tuple[list[str], bytes] | None:
        """Return the cached object's dependencies and diagnostics, or None on a miss."""
        stores = [(self._ccache.dir, {}), *((shared, _READ_ONLY) for shared in self._ccache.shared)]
        for store, variables in stores:
            outcome = self._run_ccache(store, variables)
            if outcome.status != 0:
                if outcome.stderr or outcome.status != 1:  # a plain miss is a silent 1
                    self._report_failure("look up", store, outcome)
                continue
            names = [name for name in depfile.read(self._path("out.d")) if name != _PLACE]
            files = [self._roots.actual(name) for name in names]
            checksum, _, diagnostics = outcome.stderr.partition(b"\n")
            if checksum == self._shadow_checksum(files):
                return files, diagnostics
            self._is_outdated = True
        return None

    def store(self, listed: list[str], diagnostics: bytes) -> None:
        """Keep the object that was just made from the files `listed`, if that is safe."""
        files = [os.path.join(os.getcwd(), name) for name in listed]
        if not files or any(os.stat(file).st_ctime_ns >= self._started for file in files):
            return  # edited while it was being compiled
        names = [self._roots.stable(file) for file in files]
        own_files = [file for file, name in zip(files, names) if name.startswith(("src", "cwd"))]
        own_text = b"".join(map(_read_file, [*own_files, self._unit.source]))
        if b".incbin" in own_text or b"#embed" in own_text:
            return  # it reads files that no dependency list names
        if self._unit.debug or b"__FILE__" in own_text or b"source_location" in own_text:
            names.append(_PLACE)
        depfile.write(self._path("made.d"), ["out.o"], names)
        _write_file(self._path("made.txt"), self._shadow_checksum(files) + b"\n" + diagnostics)
        os.symlink(os.path.abspath(self._unit.output), self._path("made.o"))
        variables = {"CCACHE_RECACHE": "1"} if self._is_outdated else {}
        outcome = self._run_ccache(self._ccache.dir, variables)
        if outcome.status != 0:
            self._report_failure("store", self._ccache.dir, outcome)

    def _shadow_checksum(self, files: list[str]) -> bytes:
        return cache_key.shadow_checksum(self._unit, files, self._roots, self._environ).encode()

    def _run_ccache(self, store: str, variables: dict[str, str]) -> Outcome:
        environ = {
            "PATH": "/usr/bin:/bin:" + self._environ.get("PATH", ""),
            "LD_LIBRARY_PATH": self._environ.get("LD_LIBRARY_PATH", ""),
            "CCACHE_DIR": store,
            "CCACHE_TEMPDIR": self.folder,
            "CCACHE_MAXSIZE": self._ccache.size,
            **_SETTINGS,
            **variables,
        }
        argv = [self._ccache.program, os.path.join(self._view.folder, STORE_SCRIPT_PATH), *_COMMAND]
        return run_and_capture(argv, environ, self.folder, _SECONDS_ALLOWED)

    def _report_failure(self, action: str, store: str, outcome: Outcome) -> None:
        said = os.fsdecode(outcome.stderr).strip()
        self._report_fault(
            f"ccache could not {action} {self._unit.source} in {store}: "
            f"status {outcome.status}: {said}"
        )

    def _path(self, name: str) -> str:
        return os.path.join(self.folder, name)


def _read_file(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()


def _write_file(path: str, content: bytes) -> None:
    with open(path, "wb") as file:
        file.write(content)
