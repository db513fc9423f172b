"""How many compiles run at once."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from .._check.machine import TORCH_COMPILE
from .._errors import UserError
from .._survey.situation import Situation
from .._survey.subjects import Subject
from .._versions import GIB, parse_size, show_size

_LEFT_FOR_PYTHON = GIB // 2  # setup.py holds torch in memory while the compilers run
_NICENESS = 10


class Jobs(NamedTuple):
    slots: int  # compiles at once, memory allowing
    safe: int  # for a build tool that we cannot hold back: MAX_JOBS
    memory: int
    origin: str
    is_stated: bool
    niceness: int


def choose(situation: Situation, subjects: Sequence[Subject]) -> Jobs:
    settings, machine = situation.settings, situation.machine
    limit = machine.memory.amount - _LEFT_FOR_PYTHON
    memory = min(parse_size(settings.memory), limit) if settings.memory else limit
    memory = max(memory, _LEFT_FOR_PYTHON)
    niceness = _NICENESS if situation.on_login_node else 0
    variable = situation.environ.get("MAX_JOBS", "").strip()
    stated = situation.config.origins.get("jobs")
    if variable and (stated is None or stated.is_file):
        if not variable.isdecimal() or int(variable) < 1:
            raise UserError(f"MAX_JOBS={variable} is not a number of jobs", "unset MAX_JOBS")
        return Jobs(int(variable), int(variable), memory, "variable MAX_JOBS", True, niceness)
    if settings.jobs:
        return Jobs(settings.jobs, settings.jobs, memory, str(stated), True, niceness)
    slots, source = machine.cores
    if situation.on_login_node and settings.login_jobs < slots:
        slots, source = settings.login_jobs, "the limit for a login node"
    recipes = [subject.recipe for subject in subjects if subject.recipe]
    each = max([TORCH_COMPILE, *(recipe.compile_memory_gib * GIB for recipe in recipes)])
    holder = "the memory setting" if settings.memory else machine.memory.origin
    origin = f"{slots} cores ({source}), {show_size(memory)} ({holder})"
    return Jobs(slots, max(1, min(slots, memory // each)), memory, origin, False, niceness)
