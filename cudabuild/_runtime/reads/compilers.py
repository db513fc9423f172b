"""Note what a compiler reads."""

from __future__ import annotations

from ..rewrite.unit import Unit
from . import journal


def note_unit(unit: Unit, files: list[str] | None, environ: dict[str, str]) -> None:
    """`files`: all that the compile read, or None if that is not known."""
    if files is None:
        journal.note(environ, journal.UNSEEN, [f"what {unit.source} reads is not known"])
    else:
        journal.note(environ, journal.FILES, files)


def note_line(is_nvcc: bool, argv: list[str], environ: dict[str, str]) -> None:
    """For a line that is no unit: a link, a query, or a test of the compiler."""
    journal.note(environ, journal.PROCESSES, argv)
