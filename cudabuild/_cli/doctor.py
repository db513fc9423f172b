"""`cudabuild doctor`."""

from __future__ import annotations

from collections.abc import Iterator

from .._core.finding import WARNING, Finding, apply_ignores
from .._driver import report
from .._driver.foresight import foresee_libraries
from .._driver.plan import Plan, make_plan
from .._driver.survey import Call, survey_and_check
from .._host.binaries import TargetBinaries
from .._package.known_packages import find_known_packages
from .._toolchain.cuda.fetch import will_fetch_toolkit
from .._toolchain.view import make_view
from .output import print_findings
from .parser import Parsed


def main(call: Call, parsed: Parsed) -> int:
    survey = survey_and_check(call)
    plan, as_json = make_plan(survey), parsed.options.format == "json"
    more = apply_ignores(_further_findings(plan, parsed.has("probe")), call.settings.ignore)
    if not as_json:
        print("\n".join(report.toolchain_lines(plan)) + "\n")
        fetches = will_fetch_toolkit(survey.toolchain, call.settings)
        if fetches and survey.subjects.who_needs("cuda"):
            print("the first build will get NVIDIA's compiler wheels as its toolkit\n")
    facts = {k: v for k, v in report.as_json(plan).items() if k not in ("env", "reasons")}
    return print_findings(call, [*survey.findings, *more], as_json, "no findings", facts)


def _further_findings(plan: Plan, probes: bool) -> Iterator[Finding]:
    survey, toolchain = plan.survey, plan.survey.toolchain
    if toolchain.torch is None and not survey.call.operands:
        message = "the target Python has no torch, which most extensions are built against"
        yield Finding("no-torch", WARNING, message, survey.fixes.install_torch())
    if probes:
        from .._checks.probe import probe_components

        make_view(plan.view, survey.call.environ)
        yield from probe_components(toolchain, plan.environment(), survey.fixes)
    yield from foresee_libraries(survey)
    binaries = TargetBinaries(toolchain.python, toolchain.torch, survey.call.environ)
    if known := find_known_packages(binaries, survey.recipes):
        from .._diagnose.verify.environment import check_known_packages  # slow to import
        from .._driver.verification import check_job_variables, surroundings_of

        surroundings = surroundings_of(survey, binaries)
        yield from check_known_packages(known, surroundings)
        yield from check_job_variables([one.package for one in known], survey, surroundings)
