"""Compile a package's C++ files as a few translation units, where its recipe vouches for that."""

from __future__ import annotations

import logging
import os
import shutil
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from .._runtime.rewrite.changes import Change
from .._runtime.rewrite.unit import Unit
from .tally import Tally
from .tasks import TaskRunner, group_by_flags, with_source

_log = logging.getLogger(__name__)

# With fewer files a core, single files in parallel finish as early as one long merged file.
_LEAST_FILES_PER_JOB = 3
_SETTLE_SECONDS = 0.02  # the cache distrusts a file as young as the compile


def merge(
    units: list[Unit], vouched: Sequence[Sequence[str]], jobs: int, runner: TaskRunner, tally: Tally
) -> set[str]:
    """Return the outputs that are now built. The files of a failed unit are left to ninja."""
    groups = []
    for sources in vouched:
        groups += group_by_flags([unit for unit in units if unit.source in sources])
    total = sum(map(len, groups))
    if total < _LEAST_FILES_PER_JOB * jobs:
        return set()
    runs = []
    for group in groups:
        sizes = [os.path.getsize(runner.path(unit.source)) for unit in group]
        runs += split_evenly(group, sizes, max(1, jobs * len(group) // total))
    tally.add_planned(len(runs) - total)

    built: set[str] = set()
    with ThreadPoolExecutor(len(runs)) as pool:
        results = [pool.submit(_compile_run, run, n, runner) for n, run in enumerate(runs)]
        for run, succeeded in zip(runs, results):
            if succeeded.result():
                built.update(unit.output for unit in run)
                first = os.path.basename(run[0].source)
                tally.add_changes([Change(kind="merged", subject=first, files=len(run))])
            else:
                tally.add_changes([Change(kind="merge-failed")])
                tally.add_planned(len(run) - 1)
    return built


def split_evenly(units: list[Unit], sizes: list[int], count: int) -> list[list[Unit]]:
    """Cut into at most `count` runs of about equal size, in the order that was vouched for."""
    weights = [size + 1 for size in sizes]  # an empty file counts too
    total = sum(weights) + 1
    runs: list[list[Unit]] = [[] for _ in range(count)]
    passed = 0
    for unit, weight in zip(units, weights):
        middle = passed + weight // 2
        runs[middle * count // total].append(unit)
        passed += weight
    return [run for run in runs if run]


def _compile_run(run: list[Unit], number: int, runner: TaskRunner) -> bool:
    """Put all the run's code into its first object, and return whether that succeeded."""
    first, *others = run
    source = runner.path(f"cudabuild_merged_{number}.cpp")
    try:
        with open(source, "w", encoding="utf-8", errors="surrogateescape") as file:
            for unit in run:
                real = os.path.realpath(os.path.join(runner.folder, unit.source))
                file.write(f'#include "{os.path.relpath(real, runner.folder)}"\n')
                os.makedirs(os.path.dirname(runner.path(unit.output)), exist_ok=True)
        time.sleep(_SETTLE_SECONDS)
        if not runner.compile(with_source(first, source, first.output)):
            return False
        if others:  # the link still names every file's object
            empty = with_source(first, os.devnull, others[0].output)
            runner.compile_at_once(empty, ["-x", "c++"])
            for unit in others[1:]:
                shutil.copyfile(runner.path(empty.output), runner.path(unit.output))
    except OSError as error:
        _log.debug("cannot merge into %s: %s", source, error)
        return False
    return True
