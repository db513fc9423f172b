"""Become a program that may compile just in time: nothing of ours stays between it and the user."""

from __future__ import annotations

import os
import signal
from pathlib import Path
from typing import NoReturn

from ._console import Console
from ._errors import not_runnable
from ._plan import view
from ._plan.plan import Plan
from ._run.jit_locks import remove_dead_locks
from ._runtime.execute.process import process_identity


def make_ready(plan: Plan, console: Console) -> None:
    """What must be on disk before anything runs with the plan's variables."""
    situation = plan.scope.situation
    view.make(plan.view, plan.scope.toolchain, situation.environ)
    folder = plan.environment().get("TORCH_EXTENSIONS_DIR")
    if folder:
        remove_dead_locks(situation, Path(folder), console)


def launch(plan: Plan, console: Console) -> NoReturn:
    make_ready(plan, console)
    for note in plan.notes:
        console.say(note)
    argv = plan.steps[-1].argv
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    shim = plan.shim.replace(owner=process_identity(os.getpid()))
    try:
        os.execvpe(argv[0], argv, plan.environment(shim))
    except OSError as error:
        raise not_runnable(argv[0], error) from None
