"""Package names and requirements, read with `packaging`.

Its import takes a tenth of the time that cudabuild has to start, so a plain name goes without it.
"""

from __future__ import annotations

import logging
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from packaging.requirements import Requirement

_log = logging.getLogger(__name__)
_PLAIN_NAME = re.compile(r"[A-Za-z0-9]+(?:[-_][A-Za-z0-9]+)*")
# Such as x>=2.0.* or torch>=2.1+cu118: pip before 24.1 takes them, and `packaging` does not.
_LEGACY_REQUIREMENT = re.compile(
    r"(?P<name>\w[\w.-]*) *(?P<extras>\[[^\]]*\])? *(?P<specifier>[<>=!~][^;/]+)(?P<marker>;.*)?"
)
_ARCHIVE = re.compile(r"(.+?)(?:-\d[^/]*)?\.(?:whl|tar\.\w+|tgz|zip)")


def canonical_name(name: str) -> str:
    if not name or _PLAIN_NAME.fullmatch(name):
        return name.lower().replace("_", "-")
    from packaging.utils import canonicalize_name

    return canonicalize_name(name)


def parse_requirement(text: str) -> Requirement | None:
    """Give None for what is no PEP 508 requirement, such as a path."""
    from packaging.requirements import InvalidRequirement, Requirement

    try:
        return Requirement(text)
    except InvalidRequirement as error:
        _log.debug("not a requirement: %s", str(error).partition("\n")[0])
        return None


def requirement_name(text: str) -> str:
    """Give the canonical name in a requirement; empty if it is none."""
    if _PLAIN_NAME.fullmatch(text):
        return canonical_name(text)
    if requirement := parse_requirement(text):
        return canonical_name(requirement.name)
    legacy = _LEGACY_REQUIREMENT.fullmatch(text.strip())
    return canonical_name(legacy["name"]) if legacy else ""


def applies(requirement: Requirement, markers: Mapping[str, str], extra: str = "") -> bool:
    """Tell whether a requirement's marker holds. `markers` replace the running Python's values."""
    return requirement.marker is None or requirement.marker.evaluate({**markers, "extra": extra})


def satisfies(version: str, specifier: str) -> bool:
    from packaging.specifiers import SpecifierSet

    try:
        return SpecifierSet(specifier).contains(version, prereleases=True)
    except ValueError as error:
        _log.debug("cannot compare %r with %r: %s", version, specifier, error)
        return False


class Wanted(NamedTuple):
    """One thing that a command asks for."""

    text: str
    name: str  # canonical; empty where only a build can tell
    extras: tuple[str, ...] = ()
    specifier: str = ""
    location: str = ""  # a path or URL
    hashes: tuple[str, ...] = ()
    has_marker: bool = False

    @property
    def folder(self) -> Path | None:
        path = path_of_url(self.location) if self.location.startswith("file:") else self.location
        return Path(os.path.abspath(path)) if path and os.path.isdir(path) else None


def path_of_url(url: str) -> str:
    from urllib.parse import unquote, urlsplit

    return unquote(urlsplit(url).path)


def parse_wanted(text: str) -> Wanted:
    """Read a requirement, a path or a URL, as an installer's command line has them."""
    text = text.strip()
    if _PLAIN_NAME.fullmatch(text):
        return Wanted(text, canonical_name(text))
    requirement = None if text.startswith((".", "/")) else parse_requirement(text)
    if requirement and not _ARCHIVE.fullmatch(requirement.name):
        return Wanted(
            text,
            canonical_name(requirement.name),
            tuple(sorted(requirement.extras)),
            str(requirement.specifier),
            requirement.url or "",
            has_marker=requirement.marker is not None,
        )
    if legacy := _LEGACY_REQUIREMENT.fullmatch(text):
        extras = tuple(sorted(re.findall(r"[\w.-]+", legacy["extras"] or "")))
        name, specifier = canonical_name(legacy["name"]), legacy["specifier"].replace(" ", "")
        return Wanted(text, name, extras, specifier, has_marker=bool(legacy["marker"]))
    with_extras = re.fullmatch(r"(.*)\[([^\]]*)\]", text, re.DOTALL)
    location, listed = with_extras.groups() if with_extras else (text, "")
    file = os.path.basename(location.partition("#")[0])
    named = re.search(r"[#&]egg=([\w.-]+)", text) or re.fullmatch(r"(.+?)-\d.*", file)
    is_named = named and ("egg=" in text or _ARCHIVE.fullmatch(file))
    name = canonical_name(named[1]) if named and is_named else ""
    return Wanted(text, name, tuple(re.findall(r"[\w.-]+", listed)), location=location)
