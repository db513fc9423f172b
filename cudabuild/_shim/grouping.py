"""Units that are compiled alike."""

from __future__ import annotations

import copy

from .unit import Unit


def alike(units: list[Unit]) -> list[list[Unit]]:
    groups: dict[tuple[str, ...], list[Unit]] = {}
    for unit in sorted(units, key=lambda unit: unit.source):
        shared = tuple(flag for flag in unit.flags if flag != unit.source)
        groups.setdefault(shared, []).append(unit)
    return list(groups.values())


def with_source(model: Unit, source: str, output: str) -> Unit:
    """A unit with `model`'s flags for another file, and no dependency file."""
    unit = copy.copy(model)
    unit.source, unit.output, unit.depfile = source, output, ""
    unit.flags = [source if flag == model.source else flag for flag in model.flags]
    unit.argv = [model.argv[0], *unit.flags, "-o", output]
    return unit
