"""Become a program that may compile just in time: nothing of ours stays between it and the user."""

from __future__ import annotations

import os
from pathlib import Path
from typing import NoReturn

from .._compile.jit_locks import remove_dead_locks
from .._core.process import become, which
from .._runtime.execute.process import process_identity
from .._toolchain.view import make_view
from .nesting import make_nesting_folders
from .plan import Plan


def make_ready(plan: Plan) -> None:
    """Put on disk what must be there before anything runs with the plan's variables."""
    call, torch = plan.survey.call, plan.survey.toolchain.torch
    make_view(plan.view, call.environ)
    make_nesting_folders(call.storage.state)
    folder = plan.environment().get("TORCH_EXTENSIONS_DIR")
    if folder and torch:
        remove_dead_locks(Path(folder), torch.folder, call.console)


def launch(plan: Plan) -> NoReturn:
    make_ready(plan)
    for note in plan.notes:
        plan.survey.call.console.say(note)
    argv = plan.steps[-1].argv
    shim = plan.shim.replace(owner=process_identity(os.getpid()))
    real_uv = which("uv", plan.inputs.environ) if argv[0] == "uv" else None  # not its shim
    become(argv, plan.environment(shim, is_launched=True), real_uv)
