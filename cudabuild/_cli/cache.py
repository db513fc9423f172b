"""`cudabuild cache`."""

from __future__ import annotations

from .._core.versions import format_size, parse_size
from .._diagnose.record import build_folders, read_record
from .._driver import caches
from .._driver.survey import Call
from .output import print_json
from .parser import Parsed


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
                "ccache": None,  # release 0.1.0 kept objects with it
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
