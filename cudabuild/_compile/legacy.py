"""Understand the shims that cudabuild 0.1.0 froze into its views, which build folders still name.

They send untyped tables without a version. The fields of a Grant, a Verdict and a RemoteResult are
the keys that they look for in an answer.
"""

from __future__ import annotations

from .._core.files import Table
from .._runtime import protocol
from .._runtime.rewrite.changes import Change
from .._runtime.rewrite.record import Record


def translate(table: Table) -> Record | None:
    """Return the message that an old shim's table stands for, or None if it is no such table."""
    operation = table.get("op")
    if operation == "note" and "cached" in table:
        return protocol.CacheHit(unit=protocol.UnitSummary.from_dict(table["cached"]))
    if operation == "note":
        changes = [Change(kind="verbatim", subject=text) for text in table.get("changes", [])]
        return protocol.Rewritten(changes=changes, uses_nvcc=table.get("nvcc", False))
    if operation == "admit":
        return protocol.Admit(unit=protocol.UnitSummary.from_dict(table["unit"]))
    if operation == "remote":
        return protocol.RemoteCompile.from_dict(table["job"])
    if operation == "done":
        return protocol.Finished.from_dict(table)
    return None
