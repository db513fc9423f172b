"""The optional parts of a package, such as its ops: which will be built, and why not the rest."""

from __future__ import annotations

import json
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from .._core.files import Table
from .._core.finding import ERROR, WARNING, Finding
from .._core.fix import Fix
from .._core.process import Environ, is_on, run_and_capture

_log = logging.getLogger(__name__)
_SECONDS = 600


class Part(NamedTuple):
    """One entry of the list that a recipe's `parts_script` prints."""

    name: str
    variable: str  # 1 asks for it, and 0 leaves it out
    file: str  # the pattern of the library that it becomes
    gpu: bool
    reason: str = ""  # why it cannot be built here
    needs: str = ""  # a requirement that would let it be built


def list_parts(script: Path, python: Path, source: Path, environ: Environ) -> list[Part]:
    """Give the parts that were asked for; none if the script does not fit this release."""
    result = run_and_capture([python, script], environ, _SECONDS, source)
    _log.debug("%s said: %s", script, result.stderr)
    try:
        return [Part(**entry) for entry in json.loads(result.stdout.splitlines()[-1])]
    except (ValueError, TypeError, IndexError) as error:
        _log.debug("%s listed no parts: %r", script, error)
        _log.warning("%s does not fit this source: which parts get built is not checked", script)
        return []


def left_out(parts: Sequence[Part]) -> dict[str, str]:
    """Give the variables that turn off what cannot be built, on which some releases stop."""
    return {part.variable: "0" for part in parts if part.reason}


def expected_files(parts: Sequence[Part]) -> list[Table]:
    return [{"file": part.file, "gpu": part.gpu} for part in parts if not part.reason]


def check_parts(package: str, parts: Sequence[Part], environ: Environ) -> Iterator[Finding]:
    """A part that the user named is an error; one of "all" is a warning."""
    for part in (part for part in parts if part.reason):
        is_named = is_on(part.variable, environ)
        message = f"{package}'s {part.name} cannot be built here: {part.reason}"
        fix = Fix.set_variable(part.variable, "0")
        fix = fix.with_note(f"to have it, first install {part.needs}" if part.needs else "")
        yield Finding("part-left-out", ERROR if is_named else WARNING, message, fix)
