"""The driver, memory and the temporary folder."""

from __future__ import annotations

import os
from collections.abc import Iterator

from .._core.fix import Fix
from .._knowledge import table
from .._model import ERROR, WARNING, Finding
from .._survey.command import Kind
from .._survey.machine import temporary_folder
from .._versions import GIB, dotted, numbers, show_size
from .machine_fixes import ROOMY, other_temporary_folder, with_memory
from .scope import Scope
from .toolchain_fixes import get_cuda

TORCH_COMPILE = 3 * GIB
_LEAST_FOR_A_KNOWN_PACKAGE = 3 * GIB // 2
_TMP_FULL = 64 << 20


def check(scope: Scope) -> Iterator[Finding]:
    yield from _temporary_folder(scope)
    if scope.who_needs("cuda"):
        yield from _driver(scope)
        yield from _login_node(scope)
    if scope.uses_torch:
        yield from _memory(scope)


def _driver(scope: Scope) -> Iterator[Finding]:
    driver, cuda = scope.situation.machine.driver, scope.toolchain.cuda
    least = {int(major): numbers(v) for major, v in table("compatibility")["driver"].items()}
    needed = least.get(cuda.version[0]) if cuda and cuda.version else None
    if driver and cuda and needed and driver < needed:
        newest = max((major for major, version in least.items() if version <= driver), default=11)
        message = (
            f"this machine's driver {dotted(driver)} cannot run what CUDA {dotted(cuda.version)} "
            f"builds: that takes {dotted(needed)} or later"
        )
        yield Finding("driver-too-old", WARNING, message, get_cuda(scope, (newest,)))


def _login_node(scope: Scope) -> Iterator[Finding]:
    situation = scope.situation
    if (
        situation.on_login_node
        and situation.settings.login_builds == "refuse"
        and situation.command.argv
    ):
        fix = Fix.again(submit=True)
        yield Finding("login-node", ERROR, "this site does not allow builds on a login node", fix)


def _memory(scope: Scope) -> Iterator[Finding]:
    limit = scope.situation.machine.memory
    needed = max([TORCH_COMPILE, *(recipe.compile_memory_gib * GIB for recipe in scope.recipes)])
    if limit.amount < needed:
        is_hopeless = scope.recipes and limit.amount < _LEAST_FOR_A_KNOWN_PACKAGE
        message = (
            f"{limit.origin} allows {show_size(limit.amount)} of memory, "
            f"and one compile can take {show_size(needed)}"
        )
        situation = scope.situation
        builds = situation.command.kind not in (Kind.NONE, Kind.PROGRAM)
        fix = with_memory(4 * needed, situation.cluster, situation.settings, builds)
        yield Finding("low-memory", ERROR if is_hopeless else WARNING, message, fix)


def _temporary_folder(scope: Scope) -> Iterator[Finding]:
    folder = temporary_folder(scope.situation.environ)
    status = os.statvfs(folder)
    free = status.f_bavail * status.f_frsize
    fix = other_temporary_folder(scope.situation.environ)
    if status.f_blocks and free < ROOMY:
        message = f"the temporary folder {folder} has only {show_size(free)} free"
        yield Finding("tmp-full", ERROR if free < _TMP_FULL else WARNING, message, fix)
    if status.f_flag & os.ST_NOEXEC:
        message = f"{folder} is mounted noexec: a build cannot run or load what it makes there"
        yield Finding("tmp-noexec", WARNING, message, fix)
