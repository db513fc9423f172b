"""The entry point of a view's launchers: `VIEW ROLE ARGUMENTS...`."""

from __future__ import annotations

import os
import sys

from . import programs
from .inputs import RewriteSettings, ViewFacts, read_settings, read_view

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from ..execute.shim import Executor

_READS_VARIABLE = "CUDABUILD_READS"  # as journal.VARIABLE, which a view does not hold


def main() -> int:
    folder, role, *words = sys.argv[1:]
    view, environ = read_view(folder), dict(os.environ)
    if role == "ninja":
        return _run_ninja(words, view, environ)
    return _run_compiler(role, words, view, environ)


def _run_ninja(words: list[str], view: ViewFacts, environ: dict[str, str]) -> int:
    program = programs.find_real_ninja(view.ninja, environ)
    if program is None:
        programs.say("there is no ninja on PATH. Load its module, or run `pip install ninja`")
        return programs.NOT_FOUND
    executor = None if words == ["--version"] else _load_executor(view, read_settings(environ))
    if executor:
        return executor.run_ninja([program, *words], environ)
    return programs.replace_process([program, *words], environ)


def _run_compiler(role: str, words: list[str], view: ViewFacts, environ: dict[str, str]) -> int:
    all_settings = read_settings(environ)
    settings = RewriteSettings.from_dict(all_settings)
    if role == "nvcc":
        from . import nvcc

        command = nvcc.rewrite(words, view, settings, environ)
    else:
        from . import gcc

        command = gcc.rewrite(view.compilers[role], words, view, settings, environ)
    if environ.get("CUDABUILD_SHIM_PRINT"):
        import shlex

        print(shlex.join(command.argv))
        return 0

    changes = list(dict.fromkeys(command.changes))
    uses_nvcc = role == "nvcc" and "--version" not in words and "-V" not in words
    has_news = bool(changes) or uses_nvcc
    unit = command.unit
    if unit and (programs.INSIDE_VARIABLE in environ or unit.is_probe):
        unit = None
    is_watched = _READS_VARIABLE in environ and programs.INSIDE_VARIABLE not in environ
    executor = _load_executor(view, all_settings) if unit or has_news or is_watched else None
    was_reported = executor and has_news and executor.report(changes, uses_nvcc)
    # Without a parent only nvcc speaks: configure takes a word from cc for a failure.
    if changes and uses_nvcc and not was_reported:
        programs.say("; ".join(map(str, changes)))
    if executor and unit:
        return executor.compile(unit, command.argv, command.environ)
    if executor and is_watched:
        executor.note_reads(role == "nvcc", command.argv, command.environ)
    return programs.replace_process(command.argv, programs.compiler_environment(command.environ))


def _load_executor(view: ViewFacts, settings: dict[str, Any]) -> Executor | None:
    """Load `execute` from the installation that the settings name, if it speaks our protocol."""
    if settings.get("protocol") != view.protocol:
        return None
    try:
        # Appended, so that `rewrite` stays the view's copy and only the rest is found there.
        runtime_package = sys.modules[__name__.rsplit(".", 2)[0]]
        runtime_package.__path__.append(settings["runtime"])
        from ..protocol import VERSION

        if VERSION != view.protocol:  # upgraded in place since `cudabuild env`
            return None
        from ..execute.shim import Executor

        return Executor(view, settings)
    except Exception:  # removed, or of an unknown later release; no parent can be told
        return None
