"""Compile a package's C++ files as a few translation units, where its recipe vouches for that."""

from __future__ import annotations

import os
import shutil
import time

from . import grouping, process
from .compile import compile_unit
from .context import Context
from .unit import Unit

# With fewer files a core, single files in parallel finish as early as one long merged file.
_LEAST_FILES_PER_JOB = 3


def build(units: list[Unit], context: Context) -> set[str]:
    """Gives the objects that are now built; the files of a unit that failed are left to ninja."""
    jobs = context.build["jobs"]
    groups = [
        group
        for vouched in context.build["merge"]
        for group in grouping.alike([unit for unit in units if unit.source in vouched])
    ]
    count = sum(map(len, groups))
    if count < _LEAST_FILES_PER_JOB * jobs:
        return set()
    runs = [run for group in groups for run in split(group, max(1, jobs * len(group) // count))]
    children = [(_start(run, number, context), run) for number, run in enumerate(runs)]
    context.tell(planned=len(runs) - count)
    built: set[str] = set()
    for child, run in children:
        if os.waitpid(child, 0)[1] == 0:
            built.update(unit.output for unit in run)
            change = f"merged {len(run)} C++ files from {os.path.basename(run[0].source)} on"
            context.tell(changes=[change])
        else:
            change = "a merged unit failed; its files are compiled singly"
            context.tell(changes=[change], planned=len(run) - 1)
    return built


def split(units: list[Unit], count: int) -> list[list[Unit]]:
    """Consecutive runs of about equal size. The order stays the one that was vouched for."""
    sizes = [os.path.getsize(unit.source) + 1 for unit in units]
    runs: list[list[Unit]] = [[] for _ in range(count)]
    passed = 0
    for unit, size in zip(units, sizes):
        runs[(passed + size // 2) * count // (sum(sizes) + 1)].append(unit)
        passed += size
    return [run for run in runs if run]


def _start(run: list[Unit], number: int, context: Context) -> int:
    child = os.fork()
    if child == 0:
        status = 1
        try:
            os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # an error only means single files
            status = _compile(run, number, context)
        finally:
            os._exit(status)
    return child


def _compile(run: list[Unit], number: int, context: Context) -> int:
    source = os.path.abspath(f"cudabuild_merged_{number}.cpp")
    here = os.path.realpath(".")
    with open(source, "w", encoding="utf-8") as file:
        for unit in run:
            file.write(f'#include "{os.path.relpath(os.path.realpath(unit.source), here)}"\n')
            os.makedirs(os.path.dirname(unit.output) or ".", exist_ok=True)
    time.sleep(0.02)  # the cache distrusts a file as young as the compile
    status = compile_unit(grouping.with_source(run[0], source, run[0].output), context)
    if status or len(run) == 1:
        return status
    # The link still names every file's object.
    empty = grouping.with_source(run[0], os.devnull, run[1].output)
    argv = [empty.argv[0], "-x", "c++", *empty.argv[1:]]
    status = process.run(argv, process.compiler_environment()).status
    for unit in run[2:]:
        shutil.copyfile(run[1].output, unit.output)
    return status
