"""What each command does when the target's torch is for ROCm, which we do not serve."""

from __future__ import annotations

import os

from .._core.errors import UserError
from .._core.finding import ERROR, WARNING, Finding, Severity
from .._core.fix import Fix
from .._core.process import become
from .._driver.report import findings_as_json
from .._driver.survey import Call
from .._host.torch import RocmTorch
from .output import print_findings, print_json
from .parser import Parsed

_WITHOUT_US = "build without cudabuild; a command behind it runs unchanged"


def stand_aside(call: Call, parsed: Parsed, torch: RocmTorch) -> int:
    """Run the command unchanged; or, for a command of ours, say why there is nothing to show."""
    as_json = parsed.options.format == "json"
    if parsed.name == "submit":
        raise UserError(str(torch), "submit the command with sbatch", 1)
    if parsed.name == "run" and not parsed.has("dry_run"):
        call.console.say(f"{torch}: running the command unchanged")
        implied = call.frontend.implied_variables.items()
        ours = {name for name, _ in implied & call.environ.items() if name not in os.environ}
        become(call.words, {k: v for k, v in call.environ.items() if k not in ours})
    # Status 0 from `verify` would say that the package loads and runs.
    severity: Severity = ERROR if parsed.name == "verify" else WARNING
    finding = Finding("rocm-torch", severity, str(torch), Fix.advice(_WITHOUT_US))
    facts = {
        **{key: {} for key in ("components", "compilers")},
        **{key: [] for key in ("archs", "modules", "notes")},
        "archs_origin": "",
        "python": str(torch.python),
        "torch": {"version": torch.version, "cuda": "", "root": str(torch.folder)},
    }
    if parsed.name not in ("env", "run"):
        return print_findings(
            call, [finding], as_json, "", facts if parsed.name == "doctor" else {}
        )
    call.console.report([finding])
    if as_json:
        findings = findings_as_json([finding], call.console.invocation)
        report = {**facts, "env": {}, "reasons": {}, "findings": findings}
        if parsed.name == "run":
            report["steps"] = [{"action": "launch", "text": "run", "command": call.words}]
        print_json(call.console.masker.data(report))
    return 0
