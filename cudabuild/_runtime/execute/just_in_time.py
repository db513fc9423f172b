"""Run a ninja that no parent watches, and have its failure recorded and explained."""

from __future__ import annotations

import os

from ..rewrite.programs import NOT_FOUND, replace_process, say
from .build_folder import working_folder
from .process import AnonymousFile, EndWith

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ..protocol import ShimSettings

_FAILED = ".cudabuild-failed"  # in the build's folder, so that a success is recorded only after one
_BUILDS_NOTHING = {"-t", "-n", "-h", "--help", "--version"}


def is_for_program(argv: list[str], settings: ShimSettings) -> bool:
    """Has a program that cudabuild launched started this build, to read its output?"""
    is_launched = bool(settings.owner) and not settings.session
    return is_launched and not os.isatty(1) and not _BUILDS_NOTHING.intersection(argv)


def run(argv: list[str], environ: dict[str, str], settings: ShimSettings) -> int:
    if not settings.jit_recorder:
        return replace_process(argv, environ)
    folder = working_folder(argv[1:], os.getcwd())
    with EndWith(settings.owner), AnonymousFile() as log:
        status = _run_and_copy(argv, environ, log.descriptor)
        mark = os.path.join(folder, _FAILED)
        if status or os.path.exists(mark):
            _set_mark(mark, bool(status))
            os.lseek(log.descriptor, 0, os.SEEK_SET)
            recorder = [*settings.jit_recorder, "--", str(status), folder]
            _wait(_start(recorder, environ, {0: log.descriptor}))
    return status


def _run_and_copy(argv: list[str], environ: dict[str, str], log: int) -> int:
    ours, theirs = os.pipe()
    streams = (1, 2) if os.path.sameopenfile(1, 2) else (1,)
    child = _start(argv, environ, dict.fromkeys(streams, theirs))
    os.close(theirs)
    try:
        with open(1, "wb", closefd=False) as shown, open(log, "wb", closefd=False) as kept:
            while data := os.read(ours, 1 << 16):
                kept.write(data)
                shown.write(data)
                shown.flush()
    except OSError as error:
        say(f"cannot pass on ninja's output: {error.strerror}")
    finally:
        os.close(ours)  # its next write fails, as it would have
    return _wait(child)


def _start(argv: list[str], environ: dict[str, str], streams: dict[int, int]) -> int:
    child = os.fork()
    if child == 0:
        try:
            for stream, descriptor in streams.items():
                os.dup2(descriptor, stream)
            replace_process(argv, environ)
        finally:
            os._exit(NOT_FOUND)
    return child


def _wait(child: int) -> int:
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    return code if code >= 0 else 128 - code


def _set_mark(path: str, has_failed: bool) -> None:
    try:
        if has_failed:
            open(path, "wb").close()
        else:
            os.unlink(path)
    except OSError:  # the build cannot write there either, or another one was first
        pass
