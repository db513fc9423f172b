"""Values in a recipe that have the right type, but cannot mean what their writer meant."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

from .._core.files import Table, suggest
from .placeholders import placeholder_names

_VERSION = re.compile(r"\d+(\.\d+)*")
_BRACED_NAME = re.compile(r"(?<!\$)\{([\w.]+)\}")  # ${NAME} is a shell's or make's


class Mistake(NamedTuple):
    key: str
    cause: str
    fix: str


def find_mistakes(entry: Table, components: Collection[str]) -> Iterator[Mistake]:
    """`entry`: a recipe or one of its releases, whose types have been checked."""
    yield from _unknown_components(entry, components)
    yield from _unknown_placeholders(entry, components)
    yield from _bad_versions(entry)
    yield from _bad_prebuilt_lists(entry.get("prebuilt", {}))
    for code, severity in entry.get("severity", {}).items():
        if severity != "error":
            cause = f"the severity {severity!r} of {code} has no effect"
            yield Mistake("severity", cause, 'write "error"; only --ignore lowers one')


def _unknown_components(entry: Table, components: Collection[str]) -> Iterator[Mistake]:
    named = [("needs", name) for name in entry.get("needs", ())]
    for names in entry.get("needs_when", {}).values():
        named += [("needs_when", str(name)) for name in names]
    for key, name in named:
        if name not in components:
            yield Mistake(key, f"there is no component {name}", suggest(name, components))


def _unknown_placeholders(entry: Table, components: Collection[str]) -> Iterator[Mistake]:
    known = placeholder_names(components)
    groups = {name.partition(".")[0] for name in known}
    for key in ("variables", "make_variables", "runtime"):
        for variable, template in entry.get(key, {}).items():
            for name in _BRACED_NAME.findall(template):
                if name not in known and ("." in name or name in groups):
                    cause = f"there is no placeholder {{{name}}}"
                    yield Mistake(variable, cause, suggest(name, known, "see docs/extending.md"))


def _bad_versions(entry: Table) -> Iterator[Mistake]:
    versions = {
        **entry.get("tools", {}),
        "least_cuda": entry.get("least_cuda", ""),
        "glibc": entry.get("prebuilt", {}).get("glibc", ""),
    }
    for key, version in versions.items():
        if version and not _VERSION.fullmatch(version):
            cause = f"{key} is {version!r}, which is no version"
            yield Mistake(key, cause, 'write the oldest that will do in numbers, such as "12.1"')


def _bad_prebuilt_lists(prebuilt: Table) -> Iterator[Mistake]:
    for torch in prebuilt.get("torch", ()):
        if not (isinstance(torch, str) and re.fullmatch(r"\d+\.\d+", torch)):
            cause = f"no torch matches {torch!r}"
            yield Mistake("prebuilt", cause, 'write major and minor in quotes, such as "2.10"')
    for cuda in prebuilt.get("cuda", ()):
        if not isinstance(cuda, int):
            cause = f"no CUDA matches {cuda!r}"
            yield Mistake("prebuilt", cause, "write the major version without quotes, such as 12")
