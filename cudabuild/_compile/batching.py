"""Plan one of torch's ninja builds, with all of its files in sight."""

from __future__ import annotations

import os

from .._runtime.protocol import NinjaBuild, NinjaPlan, ShimSettings
from .._runtime.rewrite.inputs import read_settings, read_view
from .compile_lines import read_line, split_command
from .forecast import Forecast
from .guess import Guesser
from .tally import Tally


def plan_ninja_build(
    build: NinjaBuild, is_compiled_ahead: bool, forecast: Forecast, tally: Tally
) -> NinjaPlan:
    """Count its files for the progress line, and choose ninja's number of jobs."""
    view = read_view(build.view)
    settings = ShimSettings.parse(read_settings(build.environ))
    commands = [split_command(command) for command in build.commands if command]
    lines = [read_line(words, build.folder, view, build.environ) for words in commands]
    guesser = Guesser()
    for line in [] if is_compiled_ahead else lines:
        if line.role and line.source and not os.path.exists(line.output):
            guess = guesser.seconds(line.source, line.own_header_folders(settings))
            forecast.plan(line.key(settings), guess)
            tally.add_planned(1)
    # A package may name its own nvcc, as by PYTORCH_NVCC, which nothing holds back.
    is_all_admitted = bool(lines) and all(line.role for line in lines)
    return NinjaPlan(jobs=settings.ninja_jobs if is_all_admitted else 0)
