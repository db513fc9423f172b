"""`cudabuild COMMAND...` and `cudabuild submit COMMAND...`."""

from __future__ import annotations

import errno
import os
from dataclasses import replace

from .. import _report
from .._check.all import errors
from .._errors import UserError, not_runnable
from .._launch import launch
from .._pipeline import Call, Checked, prepare
from .._plan.plan import make_plan
from .._plan.steps import Action
from .._survey.programs import which
from .._textfile import nearest
from .output import print_json
from .parser import COMMANDS, Parsed

_ONLY_FOR_THIS_NODE = ("login-node", "low-memory", "tmp-full", "tmp-noexec", "driver-too-old")


def _require_command(call: Call) -> None:
    if not call.command.argv:
        raise UserError(
            "there is no command to run",
            "try `cudabuild pip install PACKAGE`, or see `cudabuild --help`",
        )
    program = call.command.argv[0]
    is_there = which(program, call.environ) or os.path.exists(program)
    if not is_there and program not in ("nvcc", "ninja"):  # the view brings these two
        error = not_runnable(program, FileNotFoundError(errno.ENOENT, "there is no such program"))
        hint = nearest(program, COMMANDS)
        error.fix += f"; or {hint}" if hint.startswith("did") and len(program) > 4 else ""
        raise error


def run(call: Call, parsed: Parsed) -> int:
    if getattr(parsed.options, "dry_run", False) and call.command.argv:
        return _dry_run(call, prepare(call), parsed.options.format == "json")
    _require_command(call)
    checked = prepare(call)
    plan = make_plan(checked.scope)
    if plan.steps[0].action is Action.LAUNCH:
        call.console.report(checked.findings)
        launch(plan, call.console)
    from .._build import Build

    return Build(call, checked, plan, parsed.own_options).run()


def _dry_run(call: Call, checked: Checked, as_json: bool) -> int:
    plan, masker = make_plan(checked.scope), call.console.masker
    if as_json:
        steps = [{"action": s.action.value, "text": s.text, "command": s.argv} for s in plan.steps]
        findings = _report.findings_as_json(checked.findings, call.console.invocation)
        print_json(masker.data({**_report.as_json(plan), "steps": steps, "findings": findings}))
    else:
        print(masker.text("\n".join(_report.dry_run_lines(plan))), flush=True)
        call.console.report(checked.findings)
    return 1 if errors(checked.findings) else 0


def submit(call: Call, parsed: Parsed) -> int:
    from .._submit import submit as job

    _require_command(call)
    checked = prepare(call)
    findings = [finding for finding in checked.findings if finding.code not in _ONLY_FOR_THIS_NODE]
    call.console.report(findings)
    if errors(findings):
        return 1
    situation = checked.scope.situation
    # Workers belong to the job, not to the fetching that comes before it.
    config = situation.config._replace(settings=replace(situation.settings, spread=False))
    plan = make_plan(replace(checked.scope, situation=replace(situation, config=config)))
    options = vars(parsed.options)
    prints = options.get("print", False) or options.get("dry_run", False)
    return job.submit(plan, call.console, parsed.own_options, prints, options.get("wait", False))
