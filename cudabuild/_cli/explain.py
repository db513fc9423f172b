"""`cudabuild explain`."""

from __future__ import annotations

import gzip
import sys
from pathlib import Path

from .._core.fix import Fix
from .._errors import UserError
from .._explain.diagnose import diagnose, diagnose_configure
from .._model import ERROR, Finding
from .._pipeline import Call, scope_only
from .._run.record import build_folders
from .._storage import read_json
from .._textfile import peek
from .output import print_findings
from .parser import Parsed


def explain(call: Call, parsed: Parsed) -> int:
    findings = _findings(call, parsed.options.log)
    print_findings(call, findings, parsed.options.format == "json", "the last build succeeded")
    return 0


def _findings(call: Call, name: str | None) -> list[Finding]:
    if name == "-":
        return diagnose(sys.stdin.buffer, scope_only(call))
    if name is None:
        builds = build_folders(call.storage)
        if not builds:
            raise UserError("no build has been recorded yet", "name a log: cudabuild explain LOG")
        record = read_json(builds[-1] / "record.json") or {}
        stopped_by = [
            # The record holds the fix as it was printed.
            Finding(f["code"], f["severity"], f["message"], Fix.advice(f["fix"]))
            for f in record.get("findings", [])
            if f["severity"] == ERROR
        ]
        if stopped_by or record.get("status") == 0:
            return stopped_by
    path = Path(name) if name else builds[-1] / "log"
    try:
        if path.name == "config.log" or (
            path.is_file() and "while\nrunning configure" in peek(path, 200)
        ):
            return diagnose_configure(path, scope_only(call))
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as stream:
            is_recorded = path.with_name("record.json").exists()
            return diagnose(stream, scope_only(call), is_recorded)  # type: ignore[arg-type]
    except (OSError, EOFError) as error:
        reason = getattr(error, "strerror", None) or error
        raise UserError(
            f"cannot read {path}: {reason}", "name a log file, or - for stdin"
        ) from None
