"""`cudabuild doctor`."""

from __future__ import annotations

from .. import _report
from .._after_build import surroundings_of
from .._check.all import apply_overrides
from .._check.probe import probe
from .._check.project import removed_apis
from .._diagnose.verify.environment import check_known_packages
from .._model import WARNING, Finding
from .._pipeline import Call, prepare
from .._plan import view
from .._plan.plan import make_plan
from .._plan.view_layout import is_in_view
from .output import print_findings
from .parser import Parsed


def doctor(call: Call, parsed: Parsed) -> int:
    scope, findings = prepare(call)
    plan, situation, toolchain = make_plan(scope), scope.situation, scope.toolchain
    more: list[Finding] = []
    if situation.torch is None and not call.packages:
        message = "the target Python has no torch, which most extensions are built against"
        more.append(Finding("no-torch", WARNING, message, scope.install_torch()))
    cuda = (
        toolchain.cuda.version
        if toolchain.cuda
        else situation.torch.cuda
        if situation.torch
        else ()
    )
    for source in [subject.source for subject in scope.subjects if subject.source and cuda]:
        more += removed_apis(source.folder, cuda)
    if getattr(parsed.options, "probe", False):
        view.make(plan.view, toolchain, situation.environ)
        usable = [
            name for name, part in toolchain.components.items() if is_in_view(part, situation)
        ]
        more += probe(scope, plan.environment(), usable)
    if situation.target:
        more += check_known_packages(surroundings_of(scope))
    as_json = parsed.options.format == "json"
    if not as_json:
        print("\n".join(_report.toolchain_lines(plan)) + "\n")
        if (
            toolchain.cuda is None
            and not any(f.code == "no-toolkit" for f in findings)
            and scope.who_needs("cuda")
        ):
            print("the first build will get NVIDIA's compiler wheels as its toolkit\n")
    facts = {
        key: value for key, value in _report.as_json(plan).items() if key not in ("env", "reasons")
    }
    findings += apply_overrides(more, situation.settings)
    return print_findings(call, findings, as_json, "no findings", facts)
