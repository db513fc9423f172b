"""`cudabuild COMMAND...`."""

from __future__ import annotations

import errno
import os
from typing import NoReturn

from .._core.errors import UserError, not_runnable
from .._core.files import closest
from .._core.finding import errors
from .._core.fix_text import render
from .._core.nesting import Outer, absolute_flags
from .._core.own_files import cudabuild_command
from .._core.process import become, which
from .._driver.launch import launch
from .._driver.plan import Plan, make_plan
from .._driver.survey import Call, survey_and_check
from .._frontends.dispatch import builds_packages
from .._frontends.launchers import split_launchers
from .._frontends.protocol import Action
from .._runtime.hook.handover import OUTER_VARIABLE
from .parser import COMMANDS, Parsed


def require_command(call: Call) -> Call:
    """Give the call, with the module of its program loaded if that is what it takes."""
    if not call.frontend.argv:
        fix = "try `cudabuild pip install PACKAGE`, or see `cudabuild --help`"
        raise UserError("there is no command to run", fix)
    program = call.frontend.argv[0]
    is_there = which(program, call.environ) or os.path.exists(program)
    if is_there or program in ("nvcc", "ninja"):  # the view brings these two
        return call
    from .._driver.lacking_modules import load_for_program

    call, load = load_for_program(call)
    if which(program, call.environ):
        return call
    error = not_runnable(program, FileNotFoundError(errno.ENOENT, "there is no such program"))
    if load:
        error.fix = str(render(load, call.console.invocation))
    elif len(program) > 4 and (close := closest(program, COMMANDS)):
        error.fix += f"; or did you mean {close}?"
    raise error


def main(call: Call, parsed: Parsed) -> int:
    launchers, command = split_launchers(call.frontend.argv)
    if launchers and builds_packages(command, call.environ, call.cwd):
        _go_behind(launchers, command, call, parsed)
    if parsed.has("dry_run") and call.frontend.argv:
        return _dry_run(make_plan(survey_and_check(call)), parsed.options.format == "json")
    plan = make_plan(survey_and_check(require_command(call)))
    if plan.steps[0].action is Action.LAUNCH:
        call.console.report(plan.survey.findings)
        launch(plan)
    from .._driver.loop import run_build  # a program has no use for all that this imports

    return run_build(plan)


def _go_behind(launchers: list[str], command: list[str], call: Call, parsed: Parsed) -> NoReturn:
    """Make `timeout 60 cudabuild pip ...` of `cudabuild timeout 60 pip ...`."""
    told = call.for_nested
    flags = {**absolute_flags(parsed.flags, call.cwd), **told.flags}
    options = parsed._replace(flags=flags).own_options + ["--verbose"] * told.verbose
    if told.quiet:
        options.append("--quiet")
    if parsed.has("dry_run"):
        options += ["--dry-run", f"--format={parsed.options.format}"]
    environ = {**call.environ, OUTER_VARIABLE: Outer(session=told.session).serialise()}
    become([*launchers, *cudabuild_command(), *options, "run", "--", *command], environ)


def _dry_run(plan: Plan, as_json: bool) -> int:
    from .._driver import report
    from .._driver.foresight import foresee_libraries
    from .output import print_json

    console = plan.survey.call.console
    findings = [*plan.survey.findings, *foresee_libraries(plan.survey)]
    if as_json:
        steps = [{"action": s.action.value, "text": s.text, "command": s.argv} for s in plan.steps]
        listed = report.findings_as_json(findings, console.invocation)
        print_json(
            console.masker.data({**report.as_json(plan), "steps": steps, "findings": listed})
        )
    else:
        print(console.masker.text("\n".join(report.dry_run_lines(plan))), flush=True)
        console.report(findings)
    return 1 if errors(findings) else 0
