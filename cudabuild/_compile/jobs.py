"""How many compiles run at once."""

from __future__ import annotations

from typing import NamedTuple

from .._core.config import Config
from .._core.errors import UserError
from .._core.process import Environ
from .._core.versions import GIB, format_size, parse_size
from .._host.machine import Machine

_LEFT_FOR_PYTHON = GIB // 2  # setup.py holds torch in memory while the compilers run
_NICENESS_ON_A_LOGIN_NODE = 10


class Jobs(NamedTuple):
    slots: int  # compiles at once, memory allowing
    memory: int
    reason: str
    is_stated: bool
    niceness: int

    def safe_count(self, memory_each: int) -> int:
        """Give the number for a build tool that we cannot hold back: MAX_JOBS."""
        return self.slots if self.is_stated else max(1, min(self.slots, self.memory // memory_each))


def choose_jobs(config: Config, environ: Environ, machine: Machine, on_login_node: bool) -> Jobs:
    jobs, most = _as_asked(config, environ, machine, on_login_node), config.settings.login_jobs
    if on_login_node and "login_jobs" in config.locks and jobs.slots > most:
        return jobs._replace(slots=most, reason="the site's locked limit for a login node")
    return jobs


def _as_asked(config: Config, environ: Environ, machine: Machine, on_login_node: bool) -> Jobs:
    settings, origin = config.settings, config.origins.get("jobs")
    limit = machine.memory.amount - _LEFT_FOR_PYTHON
    memory = min(parse_size(settings.memory), limit) if settings.memory else limit
    memory = max(memory, _LEFT_FOR_PYTHON)
    niceness = _NICENESS_ON_A_LOGIN_NODE if on_login_node else 0
    variable = "" if "jobs" in config.locks else environ.get("MAX_JOBS", "").strip()
    if variable and (origin is None or origin.is_file):
        if not variable.isdecimal() or int(variable) < 1:
            raise UserError(f"MAX_JOBS={variable} is not a number of jobs", "unset MAX_JOBS")
        return Jobs(int(variable), memory, "variable MAX_JOBS", True, niceness)
    if settings.jobs:
        return Jobs(settings.jobs, memory, str(origin), True, niceness)
    slots, source = machine.cores
    if on_login_node and settings.login_jobs < slots:
        slots, source = settings.login_jobs, "the limit for a login node"
    holder = "the memory setting" if settings.memory else machine.memory.origin
    reason = f"{slots} cores ({source}), {format_size(memory)} ({holder})"
    return Jobs(slots, memory, reason, False, niceness)
