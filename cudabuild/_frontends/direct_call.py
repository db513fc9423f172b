"""The user's command again, in a form that builds against the installed torch in any case."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from .dispatch import find_tool


def rebuild_directly(argv: Sequence[str], python: Path) -> list[str]:
    """Give it without the wrapper or the interpreter's options that have lost the hook."""
    call = find_tool(argv)
    reading = call.read()
    if reading is None:
        return list(argv)
    direct = [str(python), "-m", str(call.tool)]
    added = []
    if reading.verb in ("install", "pip install", "pip sync", "sync", "add", "run"):
        added.append("--force-reinstall")
    if call.tool == "uv":  # we do not know where a wrapper keeps the real one
        direct = list(call.program)
        added.append("--no-build-isolation")
    added = [name for name in added if not reading.options.has(name)]
    return [*direct, *reading.head, *added, *call.arguments[len(reading.head) :]]
