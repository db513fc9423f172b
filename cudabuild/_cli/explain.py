"""`cudabuild explain`."""

from __future__ import annotations

import gzip
import sys
import zlib
from pathlib import Path

from .._core.errors import UserError
from .._core.files import read_start
from .._core.finding import ERROR, Finding
from .._core.fix import Fix
from .._diagnose.record import build_folders, read_record
from .._driver.survey import Call, survey
from .._driver.verification import diagnoser_of
from .output import print_findings
from .parser import Parsed


def main(call: Call, parsed: Parsed) -> int:
    name = parsed.options.log
    if name == "-":
        findings = diagnoser_of(survey(call)).diagnose(sys.stdin.buffer)
    else:
        findings = _explain_file(call, Path(name)) if name else _explain_last_build(call)
    print_findings(call, findings, parsed.options.format == "json", "the last build succeeded")
    return 0


def _explain_last_build(call: Call) -> list[Finding]:
    builds = build_folders(call.storage)
    if not builds:
        raise UserError("no build has been recorded yet", "name a log: cudabuild explain LOG")
    record = read_record(builds[-1])
    if folder := record.get("just_in_time"):
        call.console.say(
            f"the last build was just in time, in {folder}; its log is {builds[-1]}/log"
        )
    stopped_by = [
        Finding(found["code"], ERROR, found["message"], Fix.advice(found["fix"]))  # as printed
        for found in record.get("findings", [])
        if found["severity"] == ERROR
    ]
    if stopped_by or record.get("status") == 0:
        return stopped_by
    return _explain_file(call, builds[-1] / "log")


def _explain_file(call: Call, path: Path) -> list[Finding]:
    is_recorded = (path.parent / "record.json").exists()
    diagnoser = diagnoser_of(survey(call), is_behind_cudabuild=is_recorded)
    is_by_autoconf = path.is_file() and "while\nrunning configure" in read_start(path, 200)
    try:
        if path.name == "config.log" or is_by_autoconf:
            return diagnoser.diagnose_configure(path)
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as stream:
            return diagnoser.diagnose(stream)  # type: ignore[arg-type]
    except (OSError, EOFError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or error
        raise UserError(
            f"cannot read {path}: {reason}", "name a log file, or - for stdin"
        ) from None
