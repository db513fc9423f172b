"""`cudabuild env`."""

from __future__ import annotations

import os

from .._core.shells import Shell
from .._driver import report
from .._driver.launch import make_ready
from .._driver.plan import make_plan
from .._driver.survey import Call, survey_and_check
from .output import print_json
from .parser import Parsed


def main(call: Call, parsed: Parsed) -> int:
    survey = survey_and_check(call)
    plan = make_plan(survey)
    make_ready(plan)
    call.console.report(survey.findings)
    # What --module loaded must reach the shell too.
    loaded = {name: v for name, v in survey.call.environ.items() if os.environ.get(name) != v}
    exports = {**loaded, **plan.exports()}
    if parsed.options.format == "json":
        findings = report.findings_as_json(survey.findings, call.console.invocation)
        print_json({**report.as_json(plan), "env": exports, "findings": findings})
        return 0
    for name, value in exports.items():
        if name.isidentifier():
            print(Shell(parsed.options.format).set_variable(name, value) + ";")
    # On stderr, since a comment would swallow the rest under `eval $(cudabuild env)`.
    call.console.say("\n  ".join(["the environment is for", *report.toolchain_lines(plan)]))
    return 0
