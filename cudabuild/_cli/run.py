"""`cudabuild COMMAND...`."""

from __future__ import annotations

import errno
import os

from .._core.errors import UserError, not_runnable
from .._core.files import closest
from .._core.finding import errors
from .._core.process import which
from .._driver.launch import launch
from .._driver.plan import Plan, make_plan
from .._driver.survey import Call, survey_and_check
from .._frontends.protocol import Action
from .parser import COMMANDS, Parsed


def require_command(call: Call) -> None:
    if not call.frontend.argv:
        fix = "try `cudabuild pip install PACKAGE`, or see `cudabuild --help`"
        raise UserError("there is no command to run", fix)
    program = call.frontend.argv[0]
    is_there = which(program, call.environ) or os.path.exists(program)
    if not is_there and program not in ("nvcc", "ninja"):  # the view brings these two
        error = not_runnable(program, FileNotFoundError(errno.ENOENT, "there is no such program"))
        if len(program) > 4 and (close := closest(program, COMMANDS)):
            error.fix += f"; or did you mean {close}?"
        raise error


def main(call: Call, parsed: Parsed) -> int:
    if parsed.has("dry_run") and call.frontend.argv:
        return _dry_run(make_plan(survey_and_check(call)), parsed.options.format == "json")
    require_command(call)
    plan = make_plan(survey_and_check(call))
    if plan.steps[0].action is Action.LAUNCH:
        call.console.report(plan.survey.findings)
        launch(plan)
    from .._driver.loop import run_build  # a program has no use for all that this imports

    return run_build(plan)


def _dry_run(plan: Plan, as_json: bool) -> int:
    from .._driver import report
    from .output import print_json

    console, findings = plan.survey.call.console, plan.survey.findings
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
