"""`cudabuild cache`."""

from __future__ import annotations

import subprocess
from pathlib import Path

from .._compile.shim_settings import find_ccache
from .._core.errors import UserError
from .._core.storage import read_json
from .._core.versions import format_size, parse_size
from .._diagnose.record import build_folders
from .._driver import caches
from .._driver.survey import Call
from .._frontends.conda import find_conda, private_create_command
from .output import print_json
from .parser import Parsed


def main(call: Call, parsed: Parsed) -> int:
    storage, settings = call.storage, call.config.settings
    limit = parse_size(settings.cache_size)
    if parsed.options.choice == "setup" and not find_ccache(settings, storage, call.environ):
        _get_ccache(call, storage.state / "ccache")
    ccache = find_ccache(settings, storage, call.environ)
    if parsed.options.choice == "prune":
        caches.prune(storage, limit, ccache)
    elif parsed.options.choice == "clear":
        caches.clear(storage)
    records = [read_json(folder / "record.json") or {} for folder in build_folders(storage)]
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
                "ccache": ccache,
            }
        )
        return 0
    rows = {
        "folder": str(storage.cache),
        **{name: format_size(size) for name, size in sizes.items()},
    }
    rows["limit"] = f"{format_size(limit)}, half for objects and half for wheels"
    rows["hits"] = f"{hits} of {hits + misses} compiles in the last {len(records)} builds"
    rows["ccache"] = str(ccache or "none; `cudabuild cache setup` gets one")
    print("\n".join(f"{name:<9}{text}" for name, text in rows.items()))
    return 0


def _get_ccache(call: Call, prefix: Path) -> None:
    """conda-forge builds ccache; PyPI has only a third party's copy."""
    conda = find_conda(call.environ)
    otherwise = (
        "module load ccache, or get it from https://ccache.dev/download.html "
        "and set CUDABUILD_CCACHE"
    )
    if conda is None:
        raise UserError("there is no conda, mamba or micromamba to get ccache with", otherwise, 1)
    if subprocess.call(private_create_command(conda, prefix, "ccache"), env=call.environ, stdout=2):
        raise UserError(f"{Path(conda).name} could not install ccache", otherwise, 1)
