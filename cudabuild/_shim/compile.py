"""Take one unit through the cache, the wait for memory, and the compiler."""

from __future__ import annotations

import os
import re
import time

from . import depfile, process
from .context import Channel, Context
from .object_cache import ObjectCache, write_depfile
from .process import Outcome
from .unit import Unit

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .context import Json

_KILLED = re.compile(
    rb"Killed signal terminated|internal compiler error: Killed|died due to signal 9|^Killed\b"
    rb"|unable to execute command: Killed|virtual memory exhausted|: out of memory"
    rb"|Catastrophic error: out of memory|LLVM ERROR: out of memory",
    re.MULTILINE | re.IGNORECASE,
)
_SKIPS_SYSTEM_HEADERS = ("-MMD", "--generate-nonsystem-dependencies-with-compile")
_MAX_ATTEMPTS = 6  # the parent stops the retries sooner; this bounds them whatever it says


def is_cacheable(unit: Unit, context: Context) -> bool:
    return bool(context.build.get("ccache")) and unit.self_contained


def compile_unit(unit: Unit, context: Context) -> int:
    process.stop_with(context.build.get("owner", ""))
    try:
        outcome = _through_cache(unit, context) if is_cacheable(unit, context) else None
        if outcome is None:
            outcome = run_admitted(unit, unit.argv, process.compiler_environment(), context)
    finally:
        process.stop_watching()
    for descriptor, text in ((1, outcome.stdout), (2, outcome.stderr)):
        with open(descriptor, "wb", closefd=False) as stream:
            stream.write(text)
    return outcome.status


def _through_cache(unit: Unit, context: Context) -> Outcome | None:
    outcome = None
    try:
        with ObjectCache(unit, context) as cache:
            diagnostics = cache.fetch()
            if diagnostics is not None:
                context.tell(cached=_describe(unit, context))
                return Outcome(0, diagnostics)
            listing = unit.depfile or os.path.join(cache.folder, "real.d")
            argv, env = _listing_dependencies(unit, listing, context)
            outcome = run_admitted(unit, argv, env, context, listing)
            if outcome.status == 0:
                scratch = context.build.get("scratch") or cache.folder
                listed = depfile.read(listing)
                files = [name for name in listed if not name.startswith(scratch + "/")]
                if files != listed:
                    write_depfile(unit, files)
                cache.store(files, outcome.stdout + outcome.stderr)
    except (OSError, KeyError):
        pass  # a full or damaged cache costs speed, never the build
    return outcome


def _listing_dependencies(
    unit: Unit, listing: str, context: Context
) -> tuple[list[str], dict[str, str]]:
    """The command, made to list every header it reads: also those under -isystem."""
    env = process.compiler_environment()
    argv = ["-MD" if word in _SKIPS_SYSTEM_HEADERS else word for word in unit.argv]
    if unit.is_cuda:
        if not unit.depfile and len(listing.split()) > 1:  # the variable knows no quoting
            return [*argv, "-MD", "-MF", listing], env
        wanted = f" -MD -MF {listing}" if not unit.depfile else " -MD" * ("-MD" not in argv)
        env["NVCC_APPEND_FLAGS"] = env.get("NVCC_APPEND_FLAGS", "") + wanted
        return argv, env
    if not unit.depfile:
        argv += ["-MD", "-MF", listing]
    if context.view["compiler_family"] == "gcc":
        argv.append("-fpch-deps")
    return argv, env


def _describe(unit: Unit, context: Context) -> Json:
    source = os.path.abspath(unit.source)
    return {
        "package": context.build.get("package", ""),
        "file": os.path.relpath(source, context.build.get("roots", {}).get("src", "/")),
        "cuda": unit.is_cuda,
        "torch": unit.uses_torch,
        "architectures": unit.architectures,
        "threads": unit.threads,
        "native": unit.is_native,
        "portable": unit.self_contained and not unit.is_native,
    }


def run_admitted(
    unit: Unit, argv: list[str], env: dict[str, str], context: Context, listing: str = ""
) -> Outcome:
    """Run the compiler when the parent has room for it, and again if it is killed for memory."""
    header = context.build.get("pch", {}).get(os.path.abspath(unit.source))
    if header:
        argv = [*argv, "-include", header]
    parent = context.connect()
    if parent is None:
        return process.run(argv, env)
    for _ in range(_MAX_ATTEMPTS):
        grant = parent.ask(op="admit", unit=_describe(unit, context))
        threads = grant.get("threads", unit.threads)
        command = _with_threads(argv, threads) if threads < unit.threads else argv
        started = time.monotonic()
        if grant.get("node"):
            outcome = _run_remotely(parent, unit, command, env, listing or unit.depfile)
        else:
            outcome = process.run(command, env)
        killed = outcome.status == 137 or bool(outcome.status and _KILLED.search(outcome.stderr))
        seconds = time.monotonic() - started
        verdict = parent.ask(
            op="done", status=outcome.status, killed=killed, peak=outcome.peak, seconds=seconds
        )
        if not verdict.get("retry"):
            break
    parent.close()
    return outcome


def _with_threads(argv: list[str], threads: int) -> list[str]:
    changed = []
    for previous, word in zip(["", *argv], argv):
        if previous in ("--threads", "-t"):
            changed.append(str(threads))
        else:
            changed.append(re.sub(r"^(--threads=|-t=?)\d+$", rf"\g<1>{threads}", word))
    return changed


def _run_remotely(
    parent: Channel, unit: Unit, argv: list[str], env: dict[str, str], listing: str
) -> Outcome:
    from . import worker

    job = worker.make_job(argv, env, unit.source, unit.output, listing)
    return worker.unpack_result(parent.ask(op="remote", job=job), job)
