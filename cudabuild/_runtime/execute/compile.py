"""Take one unit through the cache, the wait for memory, and the compiler."""

from __future__ import annotations

import os
import re
import time

from ..protocol import Admit, CacheHit, Finished, Grant, ShimSettings, UnitSummary, Verdict
from ..rewrite.inputs import ViewFacts
from ..rewrite.programs import compiler_environment
from ..rewrite.unit import Unit
from . import depfile
from .client import Parent
from .process import Outcome, run_and_capture
from .store import CacheEntry

_OUT_OF_MEMORY = (
    rb"(?im)Killed signal terminated|internal compiler error: Killed|died due to signal 9|^Killed\b"
    rb"|unable to execute command: Killed|virtual memory exhausted|: out of memory"
    rb"|Catastrophic error: out of memory|LLVM ERROR: out of memory"
)
_KILLED_STATUS = 137
_SKIPS_SYSTEM_HEADERS = ("-MMD", "--generate-nonsystem-dependencies-with-compile")
_MAX_ATTEMPTS = 6  # the parent stops the retries sooner; this bounds them whatever it says


class Compiler:
    """Compiles units in the current folder."""

    def __init__(
        self, view: ViewFacts, settings: ShimSettings, environ: dict[str, str], parent: Parent
    ) -> None:
        self._view = view
        self._settings = settings
        self._environ = environ
        self._parent = parent

    def run(self, unit: Unit, argv: list[str]) -> Outcome:
        """Make the unit's object. A full or damaged cache costs speed, never the build."""
        outcome = None
        if self._is_cacheable(unit):
            try:
                with self._open_entry(unit) as entry:
                    diagnostics = entry.fetch()
                    if diagnostics is not None:
                        self._parent.request(CacheHit(unit=self._summarise(unit)))
                        outcome = Outcome(0, diagnostics)
                    else:
                        listing = unit.depfile or os.path.join(entry.folder, "real.d")
                        argv_with_listing, environ = self._list_all_headers(unit, argv, listing)
                        outcome = self._run_admitted(unit, argv_with_listing, environ, listing)
                        if outcome.status == 0:
                            self._store(entry, unit, listing, outcome)
            except (OSError, KeyError) as error:
                self._report_cache_fault(unit, error)
        return outcome or self._run_admitted(unit, argv, self._environ, unit.depfile)

    def is_cached(self, unit: Unit) -> bool:
        if not self._is_cacheable(unit):
            return False
        try:
            with self._open_entry(unit) as entry:
                return entry.find() is not None
        except (OSError, KeyError) as error:
            self._report_cache_fault(unit, error)
            return False

    def _is_cacheable(self, unit: Unit) -> bool:
        return self._settings.ccache is not None and unit.self_contained

    def _open_entry(self, unit: Unit) -> CacheEntry:
        report = self._parent.report_fault
        return CacheEntry(unit, self._view, self._settings, self._environ, report)

    def _report_cache_fault(self, unit: Unit, error: Exception) -> None:
        cause = f"{type(error).__name__}: {error}"
        self._parent.report_fault(f"the object cache failed for {unit.source}: {cause}")

    def _store(self, entry: CacheEntry, unit: Unit, listing: str, outcome: Outcome) -> None:
        listed = depfile.read(listing)
        # A precompiled header is gone after this build; the headers in it are listed too.
        scratch = self._settings.scratch or entry.folder
        files = [name for name in listed if not name.startswith(scratch + "/")]
        if files != listed:
            depfile.write_for_unit(unit, files)
        entry.store(files, outcome.stdout + outcome.stderr)

    def _list_all_headers(
        self, unit: Unit, argv: list[str], listing: str
    ) -> tuple[list[str], dict[str, str]]:
        """Make the command list every header that it reads, also those under -isystem."""
        argv = ["-MD" if word in _SKIPS_SYSTEM_HEADERS else word for word in argv]
        added = [] if unit.depfile else ["-MD", "-MF", listing]
        if not unit.is_cuda:
            if self._view.compiler_family == "gcc":
                added.append("-fpch-deps")
            return argv + added, self._environ
        if added and len(listing.split()) > 1:  # the variable knows no quoting
            return argv + added, self._environ
        if not added and "-MD" not in argv:  # -MMD may stand in an options file or a variable
            added = ["-MD"]
        appended = " ".join([self._environ.get("NVCC_APPEND_FLAGS", ""), *added])
        return argv, {**self._environ, "NVCC_APPEND_FLAGS": appended}

    def _run_admitted(
        self, unit: Unit, argv: list[str], environ: dict[str, str], listing: str
    ) -> Outcome:
        """Run the compiler when the parent has room for it, and again if the parent says so."""
        environ = compiler_environment(environ)
        header = self._settings.pch.get(os.path.abspath(unit.source))
        if header:
            argv = [*argv, "-include", header]
        for _ in range(_MAX_ATTEMPTS):
            grant = self._parent.request(Admit(unit=self._summarise(unit)))
            if not isinstance(grant, Grant):
                return run_and_capture(argv, environ)
            command = _limit_threads(argv, grant.threads) if grant.threads < unit.threads else argv
            started = time.monotonic()
            if grant.node:
                from .worker import compile_remotely

                outcome = compile_remotely(self._parent, unit, command, environ, listing)
            else:
                outcome = run_and_capture(command, environ)
            finished = Finished(
                status=outcome.status,
                killed=_ran_out_of_memory(outcome),
                peak=outcome.peak,
                seconds=time.monotonic() - started,
            )
            verdict = self._parent.request(finished)
            if not (isinstance(verdict, Verdict) and verdict.retry):
                break
        return outcome

    def _summarise(self, unit: Unit) -> UnitSummary:
        is_native = unit.is_native
        return UnitSummary(
            package=self._settings.package,
            file=os.path.relpath(unit.source, self._settings.roots.get("src", "/")),
            cuda=unit.is_cuda,
            torch=unit.uses_torch,
            threads=unit.threads,
            native=is_native,
            portable=unit.self_contained and not is_native,
        )


def _ran_out_of_memory(outcome: Outcome) -> bool:
    if outcome.status == 0:
        return False
    return outcome.status == _KILLED_STATUS or bool(re.search(_OUT_OF_MEMORY, outcome.stderr))


def _limit_threads(argv: list[str], threads: int) -> list[str]:
    changed = []
    for previous, word in zip(["", *argv], argv):
        if previous in ("--threads", "-t"):
            changed.append(str(threads))
        else:
            changed.append(re.sub(r"^(--threads=|-t=?)\d+$", rf"\g<1>{threads}", word))
    return changed
