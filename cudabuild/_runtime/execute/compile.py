"""Take one unit through the cache, the wait for memory, and the compiler."""

from __future__ import annotations

import os
import time

from ..protocol import Admit, CacheHit, Finished, Grant, ShimSettings, UnitSummary, Verdict
from ..rewrite.inputs import ViewFacts
from ..rewrite.programs import compiler_environment
from ..rewrite.unit import Unit
from . import depfile
from .cache_key import make_key
from .client import Parent
from .compiler_facts import find_facts
from .digests import digest_value
from .header_trace import can_trace, split_trace
from .line import NotRepeatable
from .object_cache import ObjectCache
from .process import KILLED, AnonymousFile, Outcome, run_and_capture
from .repeatable import Repeatable, check_outputs, read_line
from .roots import Roots
from .small_files import is_worth_storing
from .store import Store

_READS_VARIABLE = "CUDABUILD_READS"  # as journal.VARIABLE, whose import would cost every compile
_OUT_OF_MEMORY = (
    rb"(?im)Killed signal terminated|internal compiler error: Killed|died due to signal 9|^Killed\b"
    rb"|unable to execute command: Killed|virtual memory exhausted|: out of memory"
    rb"|Catastrophic error: out of memory|LLVM ERROR: out of memory"
)
# A KeyError is a root that this build lacks; a ValueError, a name that no file can have.
_FAULTS = (NotRepeatable, OSError, KeyError, ValueError)
_ROOM_WITHOUT_CACHE = 1 << 24  # for what the compilers say of themselves, in the session's folder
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
        self._store = _open_store(settings, parent)
        self.inputs: list[str] | None = None  # all that the last compile read, if that is known

    def run(self, unit: Unit, argv: list[str]) -> Outcome:
        """Make the unit's object. A full or damaged cache costs speed, never the build."""
        outcome, self.inputs = self._fetch_or_compile(unit, argv)
        if outcome.status == 0 and _READS_VARIABLE in self._environ:
            from ..reads.compilers import note_unit

            note_unit(unit, self.inputs, self._environ)
        return outcome

    def _fetch_or_compile(self, unit: Unit, argv: list[str]) -> tuple[Outcome, list[str] | None]:
        """Return the outcome, and all files that the compile read if they are known."""
        began = time.monotonic_ns()
        try:
            check_outputs(unit)
            job = self._examine(unit, argv)
            cache = self._open_cache(job)
        except _FAULTS as error:
            self._report(unit, error)
            return self._run_admitted(unit, argv, is_portable=False), None
        try:
            hit = cache.fetch() if cache else None
        except _FAULTS as error:
            self._report(unit, error)
            hit = None
        if hit:
            self._parent.request(CacheHit(unit=self._summarise(unit)))
            return hit

        wants_inputs = cache is not None or _READS_VARIABLE in self._environ
        outcome, listed = self._compile(job, argv, wants_inputs)
        if outcome.status != 0 or not wants_inputs or self._is_too_quick(unit, outcome):
            return outcome, None
        return outcome, self._keep(job, cache, outcome, listed, began)

    def _is_too_quick(self, unit: Unit, outcome: Outcome) -> bool:
        if _READS_VARIABLE in self._environ:  # the wheel's inputs have to be found anyway
            return False
        if is_worth_storing(outcome.cpu_seconds, self._settings.session):
            return False
        self._report(unit, NotRepeatable("it compiles too quickly for that to pay"))
        return True

    def _examine(self, unit: Unit, argv: list[str]) -> Repeatable:
        line = read_line(unit, argv, self._view, self._environ)
        facts = find_facts(unit, line, self._environ, self._store, self._parent.report_fault)
        return Repeatable(unit=unit, line=line, compiler=facts)

    def _open_cache(self, job: Repeatable) -> ObjectCache | None:
        settings, environ = self._settings, self._environ
        if not settings.objects or not self._store:
            return None
        roots = Roots.of_this_compile(settings.roots, self._view.folder)
        key = make_key(job.unit, job.line, job.compiler, roots, environ, self._view)
        if self._trims(job):  # so that turning it off gives an object that owes nothing to it
            key = digest_value([key, "trimmed"])
        return ObjectCache(self._store, key, job, roots, environ, bool(settings.wheel_site))

    def _report(self, unit: Unit, error: Exception) -> None:
        if isinstance(error, NotRepeatable):
            self._parent.report_fault(f"{unit.source} is not cached: {error}")
        else:
            cause = f"{type(error).__name__}: {error}"
            self._parent.report_fault(f"the object cache failed for {unit.source}: {cause}")

    def _compile(
        self, job: Repeatable, argv: list[str], wants_list: bool
    ) -> tuple[Outcome, list[str] | None]:
        """Also return the list of all headers, if the compile could write it on the side."""
        unit, line = job.unit, job.line
        is_gcc = job.compiler.family == "gcc"
        if wants_list and line.skips_system_headers and is_gcc and can_trace(line):
            outcome = self._run_admitted(unit, [*argv, "-H"], not line.is_native, unit.depfile, job)
            headers, outcome.stderr = split_trace(outcome.stderr)
            return outcome, [unit.source, *headers]
        with AnonymousFile() as own_listing:
            listing = unit.depfile
            if wants_list and not listing:
                listing = own_listing.path
                argv = [*argv, "-MD", "-MF", listing]
            outcome = self._run_admitted(unit, argv, not line.is_native, listing, job)
            is_listed = wants_list and not line.skips_system_headers
            if outcome.status == 0 and is_listed and os.path.exists(listing):
                return outcome, depfile.read(listing, job.compiler.family)
        return outcome, None

    def _keep(
        self,
        job: Repeatable,
        cache: ObjectCache | None,
        outcome: Outcome,
        listed: list[str] | None,
        began: int,
    ) -> list[str] | None:
        """Cache what was compiled from `began` on, and return its inputs if they are all known."""
        from .inputs import Inputs

        unit, files = job.unit, None
        try:
            # By the clock that stamps the files, which on a file server is not ours.
            started = os.stat(unit.output).st_ctime_ns - (outcome.ended - began)
            listed = listed or job.list_headers(self._environ)
            if job.line.skips_system_headers:  # so that none of these can be missed
                listed += depfile.read(unit.depfile, job.compiler.family)
            inputs = Inputs(listed, job.search_path(self._environ), job.line, unit.is_cuda, started)
            files = list(inputs.texts)
            if cache:
                cache.add(outcome, listed, inputs)
        except _FAULTS as error:
            self._report(unit, error)
        return files

    def _run_admitted(
        self,
        unit: Unit,
        argv: list[str],
        is_portable: bool,
        listing: str = "",
        job: Repeatable | None = None,
    ) -> Outcome:
        """Run the compiler when the parent has room for it, and again if the parent says so."""
        environ = compiler_environment(self._environ)
        for _ in range(_MAX_ATTEMPTS):
            grant = self._parent.request(Admit(unit=self._summarise(unit, is_portable)))
            if not isinstance(grant, Grant):
                return self._run_here(job, argv, environ, None)
            command = _limit_threads(argv, grant.threads) if grant.threads < unit.threads else argv
            started = time.monotonic()
            if grant.node:
                from .worker import compile_remotely

                outcome = compile_remotely(self._parent, unit, command, environ, listing)
            else:
                outcome = self._run_here(job, command, environ, grant)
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

    def _run_here(
        self, job: Repeatable | None, argv: list[str], environ: dict[str, str], grant: Grant | None
    ) -> Outcome:
        def run(words: list[str], variables: dict[str, str]) -> Outcome:
            return self._run_compiler(job, words, variables, grant)

        if job is None or not self._trims(job):
            return run(argv, environ)
        from .trimming import run_trimmed

        return run_trimmed(run, job, argv, environ, self._settings, self._view.folder, self._parent)

    def _trims(self, job: Repeatable) -> bool:
        has_gcc = any(program.endswith("/cc1plus") for program in job.compiler.programs)
        return self._settings.trim_headers and job.unit.uses_torch and has_gcc

    def _run_compiler(
        self, job: Repeatable | None, argv: list[str], environ: dict[str, str], grant: Grant | None
    ) -> Outcome:
        if job and self._settings.nvcc_steps and _has_device_code(job):
            from ..steps.compile import Steps

            steps = Steps(self._view, self._settings, self._store, self._parent)
            try:
                return steps.run(job, argv, environ, grant)
            except _FAULTS as error:
                self._parent.report_fault(f"{job.unit.source} is left to nvcc itself: {error}")
        return run_and_capture(argv, environ, as_shown=True)

    def _summarise(self, unit: Unit, is_portable: bool = False) -> UnitSummary:
        return UnitSummary(
            package=self._settings.package,
            file=os.path.relpath(unit.source, self._settings.roots.get("src", "/")),
            cuda=unit.is_cuda,
            torch=unit.uses_torch,
            threads=unit.threads,
            native=unit.is_native,
            portable=is_portable,
        )


def _open_store(settings: ShimSettings, parent: Parent) -> Store | None:
    cache = settings.objects
    if cache:
        return Store(cache.dir, cache.shared, cache.limit, parent.report_fault)
    if settings.session:
        return Store(settings.session, (), _ROOM_WITHOUT_CACHE, parent.report_fault)
    return None


def _has_device_code(job: Repeatable) -> bool:
    return job.unit.is_cuda and (job.unit.source.endswith(".cu") or ("x", "cu") in job.line.options)


def _ran_out_of_memory(outcome: Outcome) -> bool:
    if outcome.status == 0:
        return False
    import re

    return outcome.status == KILLED or bool(re.search(_OUT_OF_MEMORY, outcome.stderr))


def _limit_threads(argv: list[str], threads: int) -> list[str]:
    import re

    changed = []
    for previous, word in zip(["", *argv], argv):
        if previous in ("--threads", "-t"):
            changed.append(str(threads))
        else:
            changed.append(re.sub(r"^(--threads=|-t=?)\d+$", rf"\g<1>{threads}", word))
    return changed
