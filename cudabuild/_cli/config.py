"""`cudabuild config`."""

from __future__ import annotations

import json

from .._core.origin import DEFAULT
from .._core.settings import FIELDS
from .._driver.survey import Call
from .output import print_json
from .parser import Parsed


def main(call: Call, parsed: Parsed) -> int:
    settings, origins = call.config.settings, call.config.origins
    values = {name: getattr(settings, name) for name in FIELDS}
    values |= {"cache_dir": str(call.storage.cache), "state_dir": str(call.storage.state)}
    rows = {
        name: {"value": value, "origin": str(origins.get(name, DEFAULT))}
        for name, value in values.items()
    }
    rows = call.console.masker.data(rows)
    if parsed.options.format == "json":
        print_json({"settings": rows})
        return 0
    for name, row in rows.items():
        table = row["value"] if isinstance(row["value"], dict) else {}
        entries = [
            (f"{name}.{key}", value, origins[f"{name}.{key}"]) for key, value in table.items()
        ]
        for key, value, origin in entries or [(name, row["value"], row["origin"])]:
            print(f"{f'{key} = {json.dumps(value)}':<50}  # {origin}")
    return 0
