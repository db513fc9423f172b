"""Which release of a package is at hand, and whether a recipe's `[[release]]` is meant for it."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from .._core.files import read_start

# Stands for the last of a series: the newest release below 2.8 is 2.7.LAST.
_LAST = 999_999_999


class Condition(NamedTuple):
    """The releases that one `[[release]]` of a recipe is meant for."""

    versions: str  # a PEP 440 specifier; empty for any
    files: Mapping[str, str]  # one of these must hold its text; empty for any

    def holds(self, version: str, folders: Sequence[Path]) -> bool:
        if self.files and not any(
            _file_holds(folder / name, text)
            for folder in folders
            for name, text in self.files.items()
        ):
            return False
        return not self.versions or is_in_range(version, self.versions)


def _file_holds(path: Path, text: str) -> bool:
    return text in read_start(path) if text else path.exists()


def is_valid_range(versions: str) -> bool:
    from packaging.specifiers import InvalidSpecifier, SpecifierSet

    try:
        SpecifierSet(versions)
    except InvalidSpecifier:
        return False
    return True


def is_empty_range(versions: str) -> bool:
    """Tell whether a valid specifier surely admits nothing, by trying what lies at its bounds."""
    from packaging.specifiers import SpecifierSet

    specifier = SpecifierSet(versions)
    candidates = ["0"]
    for clause in specifier:
        bound = clause.version.removesuffix(".*")
        if not bound.replace(".", "").isdigit():  # a pre- or post-release has other neighbours
            return False
        *series, last = bound.split(".")
        candidates += [bound, f"{bound}.0.0.0.1", ".".join([*series, str(int(last) + 1)])]
    return not any(candidate in specifier for candidate in candidates)


def is_in_range(version: str, versions: str) -> bool:
    """Match a version against a specifier. An unknown version counts as the newest."""
    if not version:  # the usual case at the start, which so goes without `packaging`
        return all(clause.strip().startswith((">", "!=")) for clause in versions.split(","))
    from packaging.specifiers import SpecifierSet
    from packaging.version import InvalidVersion, Version

    try:
        parsed = Version(version)
    except InvalidVersion:
        logging.getLogger(__name__).debug("%r is no PEP 440 version: taken for the newest", version)
        parsed = Version(str(_LAST))
    specifier = SpecifierSet(versions, prereleases=True)
    # 2.8.dev0 is in neither <2.8 nor >=2.8, so it also counts as the release that it leads to.
    return parsed in specifier or (parsed.is_prerelease and parsed.base_version in specifier)


def newest_allowed(specifier: str) -> str:
    """The highest version that a requirement admits; empty if it sets no upper limit."""
    if not specifier:
        return ""
    from packaging.specifiers import InvalidSpecifier, SpecifierSet
    from packaging.version import InvalidVersion, Version

    try:
        limits = [_upper_limit(part.operator, part.version) for part in SpecifierSet(specifier)]
        return min(filter(None, limits), key=Version, default="")
    except (InvalidSpecifier, InvalidVersion) as error:
        logging.getLogger(__name__).debug("left for the installer to judge: %s", error)
        return ""


def _upper_limit(operator: str, version: str) -> str:
    from packaging.version import Version

    if operator == "==" and version.endswith(".*"):
        return f"{version[:-2]}.{_LAST}"
    if operator in ("==", "===", "<="):
        return version
    if operator not in ("~=", "<"):
        return ""
    parsed = Version(version)
    series = list(parsed.release)
    if operator == "~=":
        series.pop()
    elif parsed.post is not None:
        return (
            f"{parsed.base_version}.post{parsed.post - 1}" if parsed.post else parsed.base_version
        )
    else:
        while series and series[-1] == 0:
            series.pop()
        if not series:
            return "0"
        series[-1] -= 1
    return ".".join(map(str, [*series, _LAST]))
