"""Compile with gcc_wrapper between gcc's preprocessor and the compiler; if that fails, without."""

from __future__ import annotations

import os
import sys

from ..protocol import Rewritten
from ..rewrite.changes import Change
from .gcc_wrapper import NOT_TORCHS, NOTES_VARIABLE, TRIMMED
from .process import KILLED, AnonymousFile

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from ..protocol import ShimSettings
    from .client import Parent
    from .process import Outcome
    from .repeatable import Repeatable


# These make errors of warnings that look at macros and indentation.
_ERRORS_OF_LAYOUT = (
    *("-Werror", "-Werror=all"),
    *("-Werror=misleading-indentation", "-Werror=multistatement-macros"),
)


def run_trimmed(
    run: Callable[[list[str], dict[str, str]], Outcome],
    job: Repeatable,
    argv: list[str],
    environ: dict[str, str],
    settings: ShimSettings,
    view_folder: str,
    parent: Parent,
) -> Outcome:
    if option := _needs_the_source(job):
        parent.report_fault(f"{job.unit.source} keeps all of torch's headers: it has {option}")
        return run(argv, environ)
    options = _wrapper_options(job, settings, environ)
    if not options:
        return run(argv, environ)
    with AnonymousFile() as notes:
        named = {NOTES_VARIABLE: f"/proc/{os.getpid()}/fd/{notes.descriptor}"}
        outcome = run([*argv, *options], {**environ, **named})
        said = set(os.fsdecode(notes.read()).splitlines())
    source = job.unit.source
    for reason in said - {TRIMMED, NOT_TORCHS}:
        parent.report_fault(f"{source} keeps all of torch's headers: {reason}")
    if outcome.status == 0 and TRIMMED in said:
        changes = [Change(kind="trimmed")]
        parent.request(Rewritten(changes=changes, uses_nvcc=False, package=settings.package))
    if outcome.status in (0, KILLED) or said == {NOT_TORCHS}:
        return outcome
    if settings.repairs:
        from ..repair.compile import will_be_edited

        if will_be_edited(job.unit, outcome, settings.repairs, view_folder):
            return outcome  # and the edited text gets a compile of its own
    plain = run(argv, environ)
    if plain.status == 0:
        errors = (line for line in outcome.stderr.splitlines() if b"error" in line)
        first = os.fsdecode(next(errors, b""))
        parent.report_fault(f"{source} compiles only with all of torch's headers: {first}")
    return plain


def _needs_the_source(job: Repeatable) -> str:
    """Give an option with which gcc would treat a preprocessed text otherwise. nvcc's always is."""
    for word in job.line.preprocessing:
        is_converted_twice = "-finput-charset" in word
        if is_converted_twice or (word in _ERRORS_OF_LAYOUT and not job.unit.is_cuda):
            return word
    return ""


def _wrapper_options(job: Repeatable, settings: ShimSettings, environ: dict[str, str]) -> list[str]:
    unit = job.unit
    words = [os.path.realpath(sys.executable), "-IS", settings.runtime, "gcc_wrapper"]
    if "," in "".join(words):  # at which gcc splits them
        return []
    wrapper = ["-wrapper", ",".join(words)]
    if unit.is_cuda:
        from ..rewrite.nvcc_flags import to_host_compiler

        return [word for option in wrapper for word in to_host_compiler(option).words]
    from ..rewrite.torch_headers import reads_torch

    preprocessor = [unit.tools[0], *(w for w in job.line.preprocessing if w != unit.source)]
    if unit.source.endswith(".c") or not reads_torch(
        [unit.source], unit.include_dirs, preprocessor, environ
    ):
        return []
    return ["-no-integrated-cpp", *wrapper]
