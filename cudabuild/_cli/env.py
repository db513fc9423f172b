"""`cudabuild env`."""

from __future__ import annotations

import os

from .. import _report
from .._core.shells import Shell
from .._launch import make_ready
from .._pipeline import Call, prepare
from .._plan.plan import make_plan
from .output import print_json
from .parser import Parsed


def env(call: Call, parsed: Parsed) -> int:
    checked = prepare(call)
    plan = make_plan(checked.scope)
    make_ready(plan, call.console)
    call.console.report(checked.findings)
    # What --module loaded must reach the shell too.
    loaded = {
        name: value
        for name, value in plan.scope.situation.environ.items()
        if os.environ.get(name) != value
    }
    exports = {**loaded, **plan.exports()}
    if parsed.options.format == "json":
        print_json(
            {
                **_report.as_json(plan),
                "env": exports,
                "findings": _report.findings_as_json(checked.findings, call.console.invocation),
            }
        )
        return 0
    for name, value in exports.items():
        if name.isidentifier():
            print(Shell(parsed.options.format).set_variable(name, value) + ";")
    # On stderr, since a comment would swallow the rest under `eval $(cudabuild env)`.
    call.console.say("\n  ".join(["the environment is for", *_report.toolchain_lines(plan)]))
    return 0
