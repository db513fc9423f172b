"""`cudabuild cache`."""

from __future__ import annotations

import sys
from pathlib import Path

from .._core.process import which
from .._core.versions import format_size, parse_size
from .._diagnose.record import build_folders, read_record
from .._driver import caches
from .._driver.survey import Call
from .output import print_json
from .parser import Parsed


def _find_ccache(call: Call) -> Path | None:
    """Give the one that release 0.1.0 would keep objects with: its scripts may read that key."""
    named = call.config.settings.ccache
    own = [f"{prefix}/ccache/bin/ccache" for prefix in (sys.prefix, call.storage.state)]
    found = (which(str(name), call.environ) for name in ([named] if named else [*own, "ccache"]))
    return next(filter(None, found), None)


def main(call: Call, parsed: Parsed) -> int:
    storage, settings = call.storage, call.config.settings
    limit = parse_size(settings.cache_size)
    if parsed.options.choice == "prune":
        caches.prune(storage, limit)
    elif parsed.options.choice == "clear":
        caches.clear(storage)
    records = [read_record(folder) for folder in build_folders(storage)]
    hits, misses = (sum(record.get(key, 0) for record in records) for key in ("cached", "compiled"))
    sizes = {name: caches.size_of(storage.cache / part) for name, part in caches.PARTS.items()}
    if parsed.options.format == "json":
        print_json(
            {
                "folder": storage.cache,
                "limit": limit,
                "sizes": sizes,
                "hits": hits,
                "misses": misses,
                "ccache": _find_ccache(call),
            }
        )
        return 0
    rows = {
        "folder": str(storage.cache),
        **{name: format_size(size) for name, size in sizes.items()},
    }
    rows["limit"] = f"{format_size(limit)}, half for objects and half for wheels"
    rows["hits"] = f"{hits} of {hits + misses} compiles in the last {len(records)} builds"
    print("\n".join(f"{name:<9}{text}" for name, text in rows.items()))
    return 0
