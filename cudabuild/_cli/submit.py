"""`cudabuild submit COMMAND...`."""

from __future__ import annotations

from dataclasses import replace

from .._batch.options import build_partition, on_the_jobs_cluster
from .._checks.machine import check_cpu
from .._core.finding import ERROR, apply_ignores, errors
from .._driver.plan import make_plan
from .._driver.submit import print_script, submit
from .._driver.survey import Call, survey_and_check
from .parser import Parsed
from .run import require_command

_ONLY_FOR_THIS_NODE = ("login-node", "low-memory", "tmp-full", "tmp-noexec", "driver-too-old")


def main(call: Call, parsed: Parsed) -> int:
    call = require_command(call)
    # Workers belong to the job, not to the fetching that comes before it.
    config = call.config._replace(settings=replace(call.settings, spread=False))
    environ = on_the_jobs_cluster(call.settings, call.environ)
    survey = survey_and_check(call._replace(config=config, environ=environ))
    findings = [finding for finding in survey.findings if finding.code not in _ONLY_FOR_THIS_NODE]
    where = build_partition(call.settings, environ)
    of_node = apply_ignores(
        check_cpu(where, survey.cluster, call.settings, ERROR), call.settings.ignore
    )
    findings += [finding for finding in of_node if finding not in findings]
    call.console.report(findings)
    if errors(findings):
        return 1
    if parsed.has("print") or parsed.has("dry_run"):
        print_script(make_plan(survey))
        return 0
    return submit(make_plan(survey), waits=parsed.has("wait"))
