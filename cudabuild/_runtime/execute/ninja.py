"""Run ninja. For a torch extension, first show the parent all of its files."""

from __future__ import annotations

import json
import os

from ..protocol import NinjaBuild, NinjaPlan, ShimSettings
from ..rewrite.programs import replace_process
from . import just_in_time
from .client import Parent
from .process import EndWith, run_and_capture

_TORCH_RULE = "\nrule compile\n"


def run(
    argv: list[str], environ: dict[str, str], view: str, settings: ShimSettings, parent: Parent
) -> int:
    """Become ninja. Returns a status if it cannot be started, or was run just in time."""
    if not _is_torch_build(argv[1:]):
        if just_in_time.is_for_program(argv, settings):
            return just_in_time.run(argv, environ, settings)
        return replace_process(argv, environ)
    _mark_lock_as_live(parent)
    if not settings.session:
        return just_in_time.run(argv, environ, settings)
    with EndWith(settings.owner):
        commands = _list_commands(argv[0], environ, parent)
        build = NinjaBuild(view=view, folder=os.getcwd(), commands=commands, environ=environ)
        plan = parent.request(build)
    if isinstance(plan, NinjaPlan) and plan.jobs:
        argv = [*argv, "-j", str(plan.jobs)]
    return replace_process(argv, environ)


def _is_torch_build(words: list[str]) -> bool:
    if not all(word in ("-v", "-j") or word.isdigit() for word in words):
        return False
    try:
        with open("build.ninja", encoding="utf-8", errors="replace") as file:
            return _TORCH_RULE in file.read(1 << 20)
    except OSError:  # ninja will say so itself
        return False


def _mark_lock_as_live(parent: Parent) -> None:
    """Hold a flock on torch's JIT lock, a bare file, to show other nodes that its build lives."""
    import fcntl

    try:
        descriptor = os.open("lock", os.O_RDONLY)
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
        os.set_inheritable(descriptor, True)
    except FileNotFoundError:  # not a JIT build
        pass
    except OSError as error:
        parent.report_fault(f"cannot mark the JIT lock in {os.getcwd()} as live: {error}")


def _list_commands(ninja: str, environ: dict[str, str], parent: Parent) -> list[str]:
    listing = run_and_capture([ninja, "-t", "compdb"], environ)
    try:
        return [entry["command"] for entry in json.loads(os.fsdecode(listing.stdout))]
    except (ValueError, KeyError, TypeError) as error:
        said = os.fsdecode(listing.stderr)
        parent.report_fault(f"cannot read `{ninja} -t compdb` in {os.getcwd()}: {error}; {said}")
        return []
