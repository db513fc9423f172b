"""Say why none of a package's cached wheels serves."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping

from .wheel_cache import Entry
from .wheel_inputs import Surroundings

_DIGEST = re.compile(r"[0-9a-f]{32}")
_MOST_NAMED = 3


def explain(
    entries: Iterable[Entry], facts: Mapping[str, str], config: str, here: Surroundings
) -> str:
    """Name what differs from the entry that comes nearest. Empty if there is no entry."""
    compared = [(_other_facts(entry, facts, config), entry) for entry in entries]
    if not compared:
        return ""
    fewest = min((differences for differences, _ in compared), key=len)
    if not fewest:
        of_inputs = (here.differences(entry.inputs) for other, entry in compared if not other)
        fewest = [f"{name} is not the same" for name in min(map(list, of_inputs), key=len)]
    more = f"; and {len(fewest) - _MOST_NAMED} more" if len(fewest) > _MOST_NAMED else ""
    return "; ".join(fewest[:_MOST_NAMED]) + more or "it is damaged"


def _other_facts(entry: Entry, facts: Mapping[str, str], config: str) -> list[str]:
    differences = []
    for name in dict.fromkeys([*facts, *entry.facts]):
        then, now = entry.facts.get(name) or "none", facts.get(name) or "none"
        if then != now:
            is_opaque = _DIGEST.fullmatch(then) or _DIGEST.fullmatch(now)
            differences.append(
                f"{name} {'is not the same' if is_opaque else f'was {then}, now {now}'}"
            )
    if entry.config != config:
        differences.append("the config settings are not the same")
    return differences
