"""The modules that a site offers."""

from __future__ import annotations

import json
import logging
import re
from pathlib import Path
from typing import NamedTuple

from .._core.process import Environ, run_and_capture
from .modules import ModuleSystem, find_system

_log = logging.getLogger(__name__)
_SPIDER_SECONDS = 20


class Offer(NamedTuple):
    name: str
    routes: tuple[tuple[str, ...], ...]  # each: modules to load first; one route is enough


def offers(environ: Environ) -> list[Offer]:
    system = find_system(environ)
    if system is None:
        return []
    return (_spider(system, environ) if system.is_lmod else []) or _available(system, environ)


def _spider(lmod: ModuleSystem, environ: Environ) -> list[Offer]:
    """Only spider sees the modules that a hierarchy hides until their parents are loaded."""
    spider = Path(lmod.command[-1]).with_name("spider")
    argv = [str(spider), "-o", "spider-json", environ.get("MODULEPATH", "")]
    try:
        families = json.loads(run_and_capture(argv, environ, _SPIDER_SECONDS).stdout)
        found: dict[str, list[tuple[str, ...]]] = {}
        for entry in (entry for files in families.values() for entry in files.values()):
            if not entry.get("hidden"):
                routes = map(tuple, entry.get("parentAA") or [()])
                found.setdefault(entry["fullName"], []).extend(routes)
    except (ValueError, KeyError, AttributeError) as error:
        _log.debug("Lmod's spider gave no usable list: %r", error)
        return []
    return [Offer(name, tuple(routes)) for name, routes in sorted(found.items())]


def _available(system: ModuleSystem, environ: Environ) -> list[Offer]:
    _, _, listing = system.run(["-t", "avail"], environ)
    names = [re.split(r"[\s(<]", line.strip())[0] for line in listing.splitlines()]
    return [Offer(name, ((),)) for name in names if name and not name.endswith((":", "/"))]


def prerequisites(name: str, environ: Environ) -> list[str]:
    """What a modulefile demands with `prereq`: the first choice of each demand."""
    system = find_system(environ)
    if system is None:
        return []
    _, _, shown = system.run(["show", name], environ)
    return re.findall(r"^\s*prereq(?:_any)?[\s(\"]+([\w./+-]+)", shown, re.MULTILINE)
