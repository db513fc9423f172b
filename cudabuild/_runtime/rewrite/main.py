"""The entry point of a view's launchers: `VIEW ROLE ARGUMENTS...`."""

from __future__ import annotations

import os
import sys

from . import programs
from .inputs import SETTINGS_VARIABLE, RewriteSettings, ViewFacts, read_settings, read_view
from .remembered import describe_conflict, find_moved, view_in_force
from .unit import is_probe
from .usage import note_use

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from ..execute.shim import Executor

_READS_VARIABLE = "CUDABUILD_READS"  # as journal.VARIABLE, which a view does not hold


def main(damaged: str) -> int | str:
    """Return the exit status, or the message to fail with. `damaged` is that for a spoilt view."""
    folder, role, *words = sys.argv[1:]
    programs.fill_closed_streams()
    environ = programs.original_environment()
    try:
        view = read_view(folder)
    except (OSError, ValueError, TypeError):
        return damaged
    note_use(folder)
    if role in ("ninja", "make", "gmake"):
        return _run_build_tool(role, words, view, environ)
    entered = programs.enter(role, view.stores, environ)
    if entered is None:
        real = view.compilers.get(role, [role])[0]
        return f"cudabuild: {real} only calls its own shim\n  fix: name the real compiler instead"
    return _run_compiler(role, words, view, entered)


def _run_build_tool(name: str, words: list[str], view: ViewFacts, environ: dict[str, str]) -> int:
    program = programs.find_real_tool(name, view.ninja if name == "ninja" else "", environ)
    if program is None:
        other_way = ", or run `pip install ninja`" if name == "ninja" else ""
        programs.say(f"there is no {name} on PATH. Load its module{other_way}")
        return programs.NOT_FOUND
    # torch asks for ninja's version before setuptools decides whether to build at all.
    is_query = words == ["--version"] and not (name == "ninja" and os.path.exists("setup.py"))
    executor = None
    if not is_query and programs.INSIDE_VARIABLE not in environ:
        executor = _load_executor(view_in_force(view, environ), read_settings(environ))
    if executor and not executor.prepare_folder(name, words, environ):
        return 1
    if executor and name == "ninja":
        return executor.run_ninja([program, *words], environ)
    return programs.replace_process([program, *words], environ)


def _run_compiler(
    role: str, words: list[str], view: ViewFacts, environ: dict[str, str]
) -> int | str:
    all_settings = read_settings(environ)
    settings = RewriteSettings.from_dict(all_settings)
    current = view_in_force(view, environ)
    moved = find_moved(view, current)
    conflict = describe_conflict(moved, " ".join(words), role == "nvcc")
    former = view.folder if moved and not conflict and role in current.shims else ""
    view = current if former else view.replace(host_flags=current.host_flags)
    if role == "nvcc":
        from . import nvcc

        command = nvcc.rewrite(words, view, settings, environ, former)
    else:
        from . import gcc

        command = gcc.rewrite(view.compilers[role], words, view, settings, environ, former)
    if environ.get("CUDABUILD_SHIM_PRINT"):
        import shlex

        print(shlex.join(command.argv))
        return 0

    changes = list(dict.fromkeys(command.changes))
    uses_nvcc = role == "nvcc" and "--version" not in words and "-V" not in words
    has_news = bool(changes) or uses_nvcc
    is_inside = programs.INSIDE_VARIABLE in environ
    products = [] if is_inside else list(command.products)
    if products and conflict:
        fix = "load the modules that it was configured with, or configure a clean folder"
        return f"cudabuild: this build was {conflict}\n  fix: {fix}"
    if any(is_probe(name) for product in products for name in product.inputs[:1]):
        products = []
    if uses_nvcc and environ.get(SETTINGS_VARIABLE) and not all_settings:
        programs.say(f"{SETTINGS_VARIABLE} cannot be read, so nothing is narrowed or cached")
    unit = command.unit
    if unit and (is_inside or unit.is_probe):
        unit = None
    is_watched = _READS_VARIABLE in environ and not is_inside
    is_needed = unit or has_news or is_watched or products
    executor = _load_executor(view, all_settings) if is_needed else None
    if executor:
        executor.note_products(products, role == "nvcc", changes, environ)
        executor.list_sources(products, role == "nvcc", command.argv, command.environ)
    was_reported = executor and has_news and executor.report(changes, uses_nvcc)
    # Without a parent cc speaks only of a repair: configure takes a word from cc for a failure.
    told = [change for change in changes if uses_nvcc or change.kind == "dropped-nvtx"]
    if told and not was_reported:
        programs.say("; ".join(map(str, told)))
    if executor and unit:
        return executor.compile(unit, command.argv, command.environ)
    if executor and is_watched:
        executor.note_reads(role == "nvcc", command.argv, command.environ)
    other = command.other_unit
    if executor and other and all_settings.get("repairs") and not (is_inside or other.is_probe):
        return executor.run_other_line(other, command.argv, command.environ)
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
