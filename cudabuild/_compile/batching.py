"""Plan for many files at once: those of one of torch's ninja builds, or all that were foreseen."""

from __future__ import annotations

import itertools
import logging
import os

from .._runtime.execute.process import is_running
from .._runtime.protocol import Foreseen, NinjaBuild, NinjaPlan, ShimSettings
from .._runtime.rewrite import gcc
from .._runtime.rewrite.inputs import ViewFacts, read_settings, read_view
from .compile_lines import CompileLine, needs_shell, read_line, split_command
from .forecast import Forecast
from .foreseen import Job
from .guess import Guesser
from .precompiling import precompile
from .tally import Tally
from .tasks import TaskRunner

_log = logging.getLogger(__name__)


def plan_ninja_build(
    build: NinjaBuild, is_compiled_ahead: bool, forecast: Forecast, tally: Tally
) -> NinjaPlan:
    """Precompile headers where that pays, and choose ninja's number of jobs."""
    view = read_view(build.view)
    settings = ShimSettings.parse(read_settings(build.environ))
    edges = [edge for edge in build.edges if edge.command]
    lines = [read_line(split_command(e.command), build.folder, view, build.environ) for e in edges]
    # A package may name its own nvcc, as by PYTORCH_NVCC, which nothing holds back.
    jobs = settings.ninja_jobs if lines and all(line.role for line in lines) else 0
    if is_compiled_ahead:
        return NinjaPlan(headers={}, jobs=jobs)
    pending = [
        line._replace(role="") if needs_shell(edge.command) else line
        for edge, line in zip(edges, lines)
        if line.source and not os.path.exists(os.path.join(build.folder, edge.output))
    ]
    tally.add_planned(len(pending))
    guesser = Guesser()
    for line in (line for line in pending if line.role):
        guess = guesser.seconds(line.source, line.own_header_folders(settings))
        forecast.plan(line.key(settings), guess)
    return NinjaPlan(headers=_make_headers(build, pending, view, settings, tally), jobs=jobs)


def precompile_for(
    jobs: list[Job], foreseen: Foreseen, view: ViewFacts, settings: ShimSettings, tally: Tally
) -> None:
    """Give the jobs the precompiled headers that pay."""
    places = itertools.groupby(jobs, key=lambda job: (job.call.folder, job.call.environ))
    for (folder, environ), of_place in places:
        group = list(of_place)
        build = NinjaBuild(
            view=view.folder,
            folder=folder,
            edges=[],
            environ=environ,
            process=foreseen.process,
            niceness=foreseen.niceness,
        )
        headers = _make_headers(build, [job.line for job in group], view, settings, tally)
        for job in group:
            job.headers = headers


def _make_headers(
    build: NinjaBuild,
    lines: list[CompileLine],
    view: ViewFacts,
    settings: ShimSettings,
    tally: Tally,
) -> dict[str, str]:
    if not is_running(build.process):  # in a container, say, where its paths mean other files
        _log.debug("the build in %s is out of sight; no header is precompiled", build.folder)
        return {}
    commands = [
        gcc.rewrite(view.compilers["cxx"], line.words[1:], view, settings, build.environ)
        for line in lines
        if line.role == "cxx" and "-c" in line.words and not line.source.endswith(".c")
    ]
    if not (commands and settings.scratch and view.compiler_family == "gcc"):
        return {}
    runner = TaskRunner(build, commands[0].environ)  # the same for all of them
    return precompile(commands, settings.scratch, settings.jobs, runner, tally)
