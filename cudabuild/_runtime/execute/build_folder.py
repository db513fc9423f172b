"""Bring a build folder in step with our choices, before make or ninja looks at it."""

from __future__ import annotations

import os

from ..rewrite.inputs import ViewFacts
from . import cmake_folder
from .ledger import Ledgers

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

    from .choices import Choices


class CannotBuild(Exception):
    """A build in this folder would give a stale result."""

    def __init__(self, cause: str, fix: str) -> None:
        super().__init__(cause)
        self.cause = cause
        self.fix = fix


def prepare(
    folder: str, view: ViewFacts, viewer: str, now: dict[str, Choices], environ: Mapping[str, str]
) -> list[str]:
    """Return what there is to say. Raises CannotBuild."""
    try:
        if conflict := cmake_folder.find_conflict(folder, view):
            raise CannotBuild(*conflict)
        news = [cmake_folder.follow_architectures(folder, environ)]
        count, subjects = Ledgers(view.stores).compare(folder, viewer, now)
    except OSError as error:
        cause = f"cannot put the old objects in {folder} out of date: {error}"
        raise CannotBuild(cause, "clean that folder, and build again") from None
    if count:
        files = "1 file" if count == 1 else f"{count} files"
        news.append(f"rebuilding {files} in {folder}, for a change of {' and '.join(subjects)}")
    return list(filter(None, news))


def working_folder(words: Sequence[str], cwd: str) -> str:
    """Give the folder that make or ninja builds in, after each -C."""
    for previous, word in zip(["", *words], words):
        if previous == "--directory" or _is_bundle(previous, "C"):
            cwd = os.path.join(cwd, word)
        elif word.startswith("--directory="):
            cwd = os.path.join(cwd, word.partition("=")[2])
        elif _is_bundle(word.partition("C")[0] + "C", "C"):
            cwd = os.path.join(cwd, word.partition("C")[2])
    return os.path.realpath(cwd)


def _is_bundle(word: str, last: str) -> bool:
    """Is it switches such as -sk, followed by the option `last`?"""
    return word[:1] == "-" and word[1:].lstrip("BdeiknpqrRsStvw") == last


def with_assignments(words: Sequence[str], environ: Mapping[str, str]) -> dict[str, str]:
    """make exports the NAME=VALUE words of its line."""
    pairs = (word.split("=", 1) for word in words if "=" in word)
    return {**environ, **{name: value for name, value in pairs if name.isidentifier()}}
