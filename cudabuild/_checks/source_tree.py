"""What can be told of a source tree before its first compile."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from .._core.finding import WARNING, Finding
from .._core.fix import Fix
from .._core.process import Environ
from .._package.build_scripts import build_scripts, expected_repairs
from .._package.subjects import Subject
from .._toolchain.model import Toolchain
from .environment_file import check_environment_file
from .fixes import Fixes
from .removed_apis import TreeScan
from .submodules import check_submodules

_MOST_NAMED = 3
_MOST_TEXT_FOR_A_BUILD = 6 << 20  # a third of a second; each `make` pays it


def check_source_tree(
    subject: Subject,
    toolchain: Toolchain,
    may_repair: bool,
    is_build: bool,
    environ: Environ,
    fixes: Fixes,
) -> Iterator[Finding]:
    """A build is told only of what will stop it or be repaired; `doctor` of all."""
    assert subject.source is not None
    folder = subject.source.folder
    yield from check_submodules(folder, environ)
    scan = TreeScan(folder, toolchain, may_repair, _MOST_TEXT_FOR_A_BUILD if is_build else math.inf)
    removed = list(scan.check_removed(fixes))
    errors = [finding for finding in removed if finding.severity != WARNING]
    yield from (errors or removed)[:_MOST_NAMED] if is_build else _few_of_each(removed)
    expected = scan.expected_repairs()
    # A build reports these as they happen; and a recipe knows its package's scripts better.
    for path, text in (
        build_scripts(folder) if may_repair and not (is_build or subject.recipe) else ()
    ):
        for says in expected_repairs(path, text, toolchain):
            expected.setdefault(says, []).append(path)
    if expected:
        lines = [f"\n    {says}: {_some_of(files, folder)}" for says, files in expected.items()]
        message = f"{subject.name} was written for an older toolchain. Its build will have:"
        fix = Fix.cudabuild("patch", str(folder)).with_note("only to keep them; it prints a diff")
        yield Finding("repairs-expected", WARNING, message + "".join(lines), fix)
    if not is_build:
        yield from check_environment_file(folder, toolchain)


def _few_of_each(removed: Sequence[Finding]) -> Iterator[Finding]:
    """Uses with the same fix are of one kind. Errors come first in each."""
    kinds: dict[str, list[Finding]] = {}
    for finding in removed:
        kinds.setdefault(str(finding.fix), []).append(finding)
    for uses in kinds.values():
        *first, last = sorted(uses, key=lambda use: use.severity == WARNING)[:_MOST_NAMED]
        more = "; there are more such uses" if uses[_MOST_NAMED:] else ""
        yield from (*first, last._replace(message=last.message + more))


def _some_of(files: Sequence[Path], folder: Path) -> str:
    named = ", ".join(os.path.relpath(path, folder) for path in files[:_MOST_NAMED])
    return f"{named} and {len(files) - _MOST_NAMED} more" if files[_MOST_NAMED:] else named
