"""`cudabuild cache`."""

from __future__ import annotations

import contextlib
import pwd
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from .._core.files import Table
from .._core.process import which
from .._core.versions import format_size, parse_size
from .._diagnose.record import build_folders, read_record
from .._driver import caches
from .._driver.survey import Call
from .._package.wheel_cache import WheelCache
from .._toolchain.view import views_folder
from .._toolchain.view_pruning import UNUSED_DAYS, prune_views
from .output import print_json
from .parser import Parsed

_COLUMNS = ("package", "version", "python", "torch", "cuda", "archs", "size", "owner", "used")
_FACTS = {
    "python": "Python",
    "torch": "torch",
    "cuda": "CUDA",
    "archs": "the list of architectures",
}


def _find_ccache(call: Call) -> Path | None:
    """Give the one that release 0.1.0 would keep objects with: its scripts may read that key."""
    named = call.config.settings.ccache
    own = [f"{prefix}/ccache/bin/ccache" for prefix in (sys.prefix, call.storage.state)]
    found = (which(str(name), call.environ) for name in ([named] if named else [*own, "ccache"]))
    return next(filter(None, found), None)


def main(call: Call, parsed: Parsed) -> int:
    storage, as_json = call.storage, parsed.options.format == "json"
    for note in storage.notes:
        call.console.say(note)
    if parsed.options.choice == "list":
        _print_wheels(call, as_json)
        return 0
    if parsed.options.choice == "prune":
        caches.prune(storage, parse_size(call.settings.cache_size))
        for view in prune_views(views_folder(storage)):
            call.console.say(f"removed the view {view}, which was not used for {UNUSED_DAYS} days")
    elif parsed.options.choice == "clear":
        caches.clear(storage)
        if storage.group:
            call.console.say("this cache is a group's, so what others have added stays")
    _print_sizes(call, as_json)
    return 0


def _print_sizes(call: Call, as_json: bool) -> None:
    storage, limit = call.storage, parse_size(call.settings.cache_size)
    records = [read_record(folder) for folder in build_folders(storage)]
    hits, misses = (sum(record.get(key, 0) for record in records) for key in ("cached", "compiled"))
    sizes = {name: caches.size_of(folder) for name, folder in caches.parts(storage).items()}
    if as_json:
        print_json(
            {
                "folder": storage.common,
                "limit": limit,
                "sizes": sizes,
                "hits": hits,
                "misses": misses,
                "ccache": _find_ccache(call),
            }
        )
        return
    rows = {
        "folder": f"{storage.group}, a group's" if storage.group else str(storage.cache),
        **{name: format_size(size) for name, size in sizes.items()},
    }
    rows["limit"] = f"{format_size(limit)}, half for objects and half for wheels"
    rows["hits"] = f"{hits} of {hits + misses} compiles in the last {len(records)} builds"
    print("\n".join(f"{name:<9}{text}" for name, text in rows.items()))


def _print_wheels(call: Call, as_json: bool) -> None:
    wheels = sorted(_describe_wheels(call), key=lambda wheel: wheel["used"], reverse=True)
    if as_json:
        print_json({"wheels": wheels})
        return
    for cache in dict.fromkeys(wheel["cache"] for wheel in wheels):
        rows = [list(_COLUMNS)]
        for wheel in (wheel for wheel in wheels if wheel["cache"] == cache):
            shown = {**wheel, "size": format_size(wheel["size"]), "used": wheel["used"][:10]}
            rows.append([str(shown[column] or "-") for column in _COLUMNS])
        widths = [max(map(len, column)) for column in zip(*rows)]
        print(f"{cache}:")
        for row in rows:
            print("".join(f"  {text:<{width}}" for text, width in zip(row, widths)).rstrip())
    if not wheels:
        print("no wheels are cached")


def _describe_wheels(call: Call) -> Iterator[Table]:
    for entry in WheelCache(call.storage.common, call.settings.shared_cache).entries():
        with contextlib.suppress(OSError):  # pruned meanwhile
            status, used = entry.wheel.stat(), time.gmtime(entry.file.stat().st_mtime)
            package, version, *_ = [*entry.wheel.name.split("-"), ""]
            yield {
                "package": package,
                "version": version,
                **{column: entry.facts.get(fact, "") for column, fact in _FACTS.items()},
                "size": status.st_size,
                "owner": _user_name(status.st_uid),
                "used": time.strftime("%Y-%m-%dT%H:%M:%SZ", used),
                "cache": entry.wheel.parents[3],
                "wheel": entry.wheel,
            }


def _user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)
