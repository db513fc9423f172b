"""The loop of a build:

facts -> toolchain -> findings -> plan -> stage -> Done | Replan(reason) | Failed

A build cannot be planned once: torch may arrive in the first stage, and nobody knows the source
packages until the installer fetches them.
"""

from __future__ import annotations

import contextlib
import logging
import time
from collections.abc import Callable, Iterator

from .._core import supervise
from .._core.errors import UserError
from .._core.finding import errors
from .._frontends.named_files import named_files
from .._frontends.protocol import Action
from .._host.torch import RocmTorch
from .._package.install_lock import Turn, describe_request, take_turn
from . import before_command, conclusion, hook_check, lacking_modules
from .build import Build
from .launch import launch
from .nesting import make_nesting_folders
from .outcome import Done, Failed, Outcome, Replan
from .plan import Plan, make_plan
from .session import Session
from .survey import survey_and_check

_log = logging.getLogger(__name__)
_MOST_PLANS = 12


def run_build(plan: Plan) -> int:
    """Give the exit status, unless the plan ends in a program: then this process becomes that."""
    call = plan.survey.call
    with supervise.stopping_signals(), _turn_at_environment(plan) as turn:
        if turn and turn.has_waited:
            plan = make_plan(survey_and_check(call))
        if turn and not turn.begin(_describe_install(plan)):
            call.console.say("another job has just made this install")
            status = 0
        else:
            make_nesting_folders(call.storage.state)
            with contextlib.closing(Session(plan)) as session:
                session.compiles.outer_session = call.for_nested.session
                build = Build(session)
                status, plan = _run_recorded(build), build.plan
            if turn and status == 0:
                turn.succeed()
    if status == 0 and plan.steps_for(Action.LAUNCH):
        launch(plan)
    return status


@contextlib.contextmanager
def _turn_at_environment(plan: Plan) -> Iterator[Turn | None]:
    call, python = plan.survey.call, plan.survey.toolchain.python
    if not call.request.installs:
        yield None
        return
    place = call.request.project_folder or (python.prefix if python else call.cwd)
    with take_turn(place, call.storage.state, call.console) as turn:
        yield turn


def _describe_install(plan: Plan) -> str | None:
    call = plan.survey.call
    files = named_files(call.frontend.argv, call.environ)
    if files is None:
        return None
    if call.request.project_folder:
        files.append(call.request.project_folder)
    # Without torch and its libraries, since the job that we wait for may be installing them.
    toolchain = plan.view.identity.compilers_and_archs
    command = [call.frontend.argv, call.cwd, repr(call.settings), toolchain]
    return describe_request(command, call.environ, files)


def _run_recorded(build: Build) -> int:
    started, status = time.monotonic(), None
    try:
        status = _run_stages(build)
        conclusion.conclude(build, status, time.monotonic() - started)
        return status
    finally:
        conclusion.save_record(build, status, time.monotonic() - started)


def _run_stages(build: Build) -> int:
    for _ in range(_MOST_PLANS):
        outcome = _run_until_not_done(build)
        if isinstance(outcome, Replan):
            try:
                build.replan()
            except RocmTorch as torch:
                if not build.command_has_run:
                    raise
                build.call.console.say(str(torch))  # the command itself has installed it
                return 0
        elif isinstance(outcome, Failed):
            build.findings += outcome.findings
            return outcome.status
        else:
            return 1 if errors(build.findings) else 0
    raise UserError(f"the plan changed {_MOST_PLANS} times", "see why in the build's debug.log", 1)


def _stages(build: Build) -> Iterator[Callable[[Build], Outcome]]:
    """A stage that has nothing to do, or has done it under an earlier plan, gives Done at once."""
    yield before_command.stop_on_findings
    yield before_command.make_environment
    yield before_command.install_torch
    yield before_command.fetch_toolkit
    yield lacking_modules.run_command
    yield hook_check.require_hook
    if build.call.request.builds_for_python or build.built:
        from . import after_command  # late: the command need not wait for all that this imports

        yield after_command.notice_new_torch
        yield after_command.supply_libraries
        yield after_command.find_stale_packages
        yield after_command.rebuild_stale_packages
        yield after_command.verify


def _run_until_not_done(build: Build) -> Outcome:
    for stage in _stages(build):
        outcome = stage(build)
        if not isinstance(outcome, Done):
            _log.debug("%s gave %r", stage.__name__, outcome)
            return outcome
        build.findings += outcome.findings
    return Done()
