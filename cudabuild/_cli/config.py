"""`cudabuild config`."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping

from .._core.config import Config
from .._core.files import Table
from .._core.locks import lock_on
from .._core.origin import DEFAULT
from .._core.settings import FIELDS
from .._driver.survey import Call
from .output import print_json
from .parser import Parsed


def main(call: Call, parsed: Parsed) -> int:
    config = call.config
    values = {name: getattr(config.settings, name) for name in FIELDS}
    values |= {"cache_dir": str(call.storage.common), "state_dir": str(call.storage.state)}
    values = call.console.masker.data(values)
    if parsed.options.format == "json":
        rows = {name: _row(name, value, config) for name, value in values.items()}
        print_json({"settings": rows, "locked": sorted(config.locks)})
    else:
        print("\n".join(setting_lines(values, config)))
    return 0


def _row(key: str, value: object, config: Config) -> Table:
    return {"value": value, "origin": str(config.origins.get(key, DEFAULT))}


def setting_lines(values: Mapping[str, object], config: Config) -> Iterator[str]:
    """`key = value  # origin`, with a line for each entry of a table."""
    for name, value in values.items():
        table = value if isinstance(value, dict) else {}
        entries = {f"{name}.{entry}": item for entry, item in table.items()}
        locked = (key for key in config.locks if key.startswith(f"{name}."))
        entries |= {key: "" for key in locked if key not in entries}
        for key, item in (entries or {name: value}).items():
            origin = config.origins.get(key, DEFAULT)
            state = ", locked" if lock_on(key, config.locks) else ""
            yield f"{f'{key} = {json.dumps(item)}':<50}  # {origin}{state}"
