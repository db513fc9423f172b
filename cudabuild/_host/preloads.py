"""The libraries that a site-packages folder loads before certain imports, as stored there."""

from __future__ import annotations

import json
import logging
import os
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from .._core.storage import digest
from .._runtime import preload

_log = logging.getLogger(__name__)
_MODULE_PREFIX = "_cudabuild_libraries_"


class Preload(NamedTuple):
    package: str
    before: tuple[str, ...]  # top-level modules
    load: tuple[Path, ...]  # dependencies first
    while_present: tuple[Path, ...]  # .dist-info folders


def folder_in(site: Path) -> Path:
    return site / preload.FOLDER


def packages_served(site: Path) -> set[str]:
    try:
        return {entry["package"] for entry in preload.read_entries(str(site))}
    except FileNotFoundError:
        return set()
    except (OSError, ValueError, KeyError, TypeError) as error:
        _log.warning("the preloads in %s are unreadable: %r", site, error)
        return set()


def files_loaded(sites: Iterable[Path], modules: Iterable[str]) -> list[Path]:
    """Give the libraries that importing these top-level modules loads first."""
    files: list[str] = []
    for site in sites:
        if packages_served(site) and folder_in(site).with_suffix(".pth").exists():
            files += preload.files_to_load(str(site), set(modules))
    return list(map(Path, files))


def every_file(sites: Iterable[Path]) -> list[Path]:
    served = [site for site in sites if packages_served(site)]
    entries = [entry for site in served for entry in preload.read_entries(str(site))]
    return files_loaded(served, {name for entry in entries for name in entry["before"]})


def store(site: Path, preloads: Sequence[Preload]) -> bool:
    """Make these the site's only preloads, and tell whether that changed anything."""
    folder, starter = folder_in(site), folder_in(site).with_suffix(".pth")
    # A venv may see a second site-packages, with a module of its own.
    module = site / f"{_MODULE_PREFIX}{digest(str(site))[:8]}.py"
    if not preloads:
        starter.unlink(missing_ok=True)
        _remove(path for path in [folder, *site.glob(f"{_MODULE_PREFIX}*.py")] if path.exists())
        return False
    entries = [
        {
            "package": entry.package,
            "before": entry.before,
            "load": [_from_site(path, site) for path in entry.load],
            "while_present": [_from_site(path, site) for path in entry.while_present],
        }
        for entry in preloads
    ]
    watched = sorted({name for entry in preloads for name in entry.before})
    manifest = json.dumps({"format": preload.FORMAT, "entries": entries}, indent=1)
    folder.mkdir(exist_ok=True)
    has_changed = _write(folder / preload.MANIFEST, manifest)
    _write(module, Path(preload.__file__).read_text())
    _write(starter, f"import {module.stem}; {module.stem}.watch(*{watched!a})\n")
    used = [path for entry in preloads for path in entry.load]
    _remove(path for path in site.glob(f"{_MODULE_PREFIX}*.py") if path != module)
    _remove(w for w in folder.glob("*/") if w.is_dir() and not any(w in p.parents for p in used))
    return has_changed


def _from_site(path: Path, site: Path) -> str:
    """Relative where possible, so that the environment can be moved."""
    return str(path.relative_to(site) if path.is_relative_to(site) else path)


def _write(path: Path, text: str) -> bool:
    """Replace a file in one step, as jobs may be starting. Tell whether it differed."""
    if path.exists() and path.read_text(errors="replace") == text:
        return False
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    partial.write_text(text)
    partial.replace(path)
    return True


def _remove(paths: Iterable[Path]) -> None:
    for path in list(paths):
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()
