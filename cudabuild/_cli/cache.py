"""`cudabuild cache`."""

from __future__ import annotations

import subprocess
from pathlib import Path

from .._errors import UserError
from .._pipeline import Call
from .._plan.shim_settings import find_ccache
from .._run import caches
from .._run.record import build_folders
from .._storage import read_json
from .._survey.programs import which
from .._versions import parse_size, show_size
from .output import print_json
from .parser import Parsed


def cache(call: Call, parsed: Parsed) -> int:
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
    rows = {"folder": str(storage.cache), **{name: show_size(size) for name, size in sizes.items()}}
    rows["limit"] = f"{show_size(limit)}, half for objects and half for wheels"
    rows["hits"] = f"{hits} of {hits + misses} compiles in the last {len(records)} builds"
    rows["ccache"] = str(ccache or "none; `cudabuild cache setup` gets one")
    print("\n".join(f"{name:<9}{text}" for name, text in rows.items()))
    return 0


def _get_ccache(call: Call, prefix: Path) -> None:
    """conda-forge builds ccache; PyPI has only a third party's copy."""
    names = (
        call.environ.get("MAMBA_EXE"),
        "micromamba",
        "mamba",
        call.environ.get("CONDA_EXE"),
        "conda",
    )
    conda = next(filter(None, (which(name, call.environ) for name in names if name)), None)
    otherwise = (
        "module load ccache, or get it from https://ccache.dev/download.html "
        "and set CUDABUILD_CCACHE"
    )
    if conda is None:
        raise UserError("there is no conda, mamba or micromamba to get ccache with", otherwise, 1)
    create = ["create", "--quiet", "--yes", "--prefix", str(prefix), "--override-channels"]
    if subprocess.call(
        [conda, *create, "--channel", "conda-forge", "ccache"], env=call.environ, stdout=2
    ):
        raise UserError(f"{conda.name} could not install ccache", otherwise, 1)
