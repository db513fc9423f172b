"""Record a just-in-time build for ninja's shim, and explain its failure."""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Sequence

from .._core import undo
from .._core.errors import UserError
from .._core.files import Table
from .._core.finding import errors
from .._core.masking import Masker
from .._diagnose.record import BuildRecord, build_folders, read_record
from .._driver import report
from .._driver.plan import make_plan
from .._driver.survey import Call, survey
from .._driver.verification import diagnoser_of
from .call import make_call
from .parser import parse


def main(argv: Sequence[str]) -> int:
    """`argv`: our options, `--`, ninja's status and its folder. Its output is on stdin."""
    *options, _, status, folder = argv
    environ = undo.restore(os.environ)
    try:
        _record(make_call(parse([*options, "explain"]), environ), int(status), folder)
    except (UserError, OSError) as error:
        cause = Masker(environ).text(error.cause if isinstance(error, UserError) else str(error))
        print(f"cudabuild: cannot explain this build: {cause}", file=sys.stderr)
        return 1
    return 0


def _record(call: Call, status: int, folder: str) -> None:
    # Every rank of a job, and every try in a notebook, would push another build's record out.
    for last in build_folders(call.storage)[-1:]:
        if read_record(last).get("just_in_time") == folder:
            shutil.rmtree(last, ignore_errors=True)
    record = BuildRecord(call.storage, call.console.masker, call.debug_log)
    while data := sys.stdin.buffer.read(1 << 16):
        record.write(1, data)
    record.flush()
    facts: Table = {"command": ["ninja"], "cwd": folder, "status": status, "just_in_time": folder}
    try:
        found = survey(call)
        with record.log.open("rb") as log:
            causes = errors(diagnoser_of(found, True).diagnose(log)[:1]) if status else []
        if status:
            call.console.say(f"the build failed; its log is {record.log}", urgent=True)
        call.console.report(causes)
        facts |= report.as_json(make_plan(found))
        facts["findings"] = report.findings_as_json(causes, call.console.invocation)
    finally:
        record.save(facts)
