"""Plan one of torch's ninja builds, with all of its files in sight."""

from __future__ import annotations

import logging
import os
import shlex

from .._runtime.execute.process import is_running
from .._runtime.protocol import NinjaBuild, NinjaPlan, ShimSettings
from .._runtime.rewrite import gcc
from .._runtime.rewrite.inputs import ViewFacts, read_settings, read_view
from .._runtime.rewrite.unit import Command
from .precompiling import precompile
from .tally import Tally
from .tasks import TaskRunner

_log = logging.getLogger(__name__)


def plan_ninja_build(build: NinjaBuild, tally: Tally) -> NinjaPlan:
    """Precompile headers where that pays, and choose ninja's number of jobs."""
    view = read_view(build.view)
    settings = ShimSettings.parse(read_settings(build.environ))
    jobs = settings.ninja_jobs if _is_all_admitted(build, view) else 0
    pending = [
        edge for edge in build.edges if not os.path.exists(os.path.join(build.folder, edge.output))
    ]
    tally.add_planned(len(pending))
    commands, environ = [], build.environ
    for edge in pending:
        command = _rewrite_host_compile(edge.command, view, settings, build.environ)
        if command is None:
            continue
        tally.add_changes(command.changes)
        if command.unit and not command.unit.source.endswith(".c"):
            commands.append(command)
            environ = command.environ  # the same for all of them

    headers = {}
    if not is_running(build.process):  # in a container, say, where its paths mean other files
        _log.debug("ninja in %s is out of sight; no header is precompiled", build.folder)
    elif settings.scratch and view.compiler_family == "gcc":
        runner = TaskRunner(build, environ)
        headers = precompile(commands, settings.scratch, settings.jobs, runner, tally)
    return NinjaPlan(headers=headers, jobs=jobs)


def _is_all_admitted(build: NinjaBuild, view: ViewFacts) -> bool:
    """Does every command start a shim? A package may name its own nvcc, as by PYTORCH_NVCC."""
    shims = {os.path.join(view.folder, path) for path in view.shims.values()}
    commands = [_split_command(edge.command) for edge in build.edges if edge.command]
    return bool(commands) and all(words and words[0] in shims for words in commands)


def _rewrite_host_compile(
    line: str, view: ViewFacts, settings: ShimSettings, environ: dict[str, str]
) -> Command | None:
    """Rewrite a line as the C++ shim will, or return None if it is not a plain compile by it."""
    words = _split_command(line)
    if "cxx" not in view.shims or words[:1] != [os.path.join(view.folder, view.shims["cxx"])]:
        return None
    if "$" in line or "`" in line:  # only a shell knows what these become
        return None
    if "-c" not in words:  # a link depends on the folder that it runs in
        return None
    return gcc.rewrite(view.compilers["cxx"], words[1:], view, settings, environ)


def _split_command(line: str) -> list[str]:
    try:
        return shlex.split(line)
    except ValueError as error:
        _log.debug("cannot split a command of build.ninja: %s", error)
        return []
