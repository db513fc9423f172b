"""Bring a build folder in step with our choices, before make or ninja looks at it."""

from __future__ import annotations

import json
import os

from ..rewrite.inputs import ViewFacts
from . import cmake_folder, makefile
from .ledger import Ledgers

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

    from .choices import Choices

_UNDO_VARIABLE = "CUDABUILD_UNDO"  # see _core/undo.py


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
        news = [
            cmake_folder.describe_foreign_view(folder),
            cmake_folder.follow_architectures(folder, environ),
        ]
        count, subjects = Ledgers(view.stores).compare(folder, viewer, now)
    except OSError as error:
        cause = f"cannot put the old objects in {folder} out of date: {error}"
        raise CannotBuild(cause, "clean that folder, and build again") from None
    if count:
        files = "1 file" if count == 1 else f"{count} files"
        news.append(f"rebuilding {files} in {folder}, for a change of {' and '.join(subjects)}")
    return list(filter(None, news))


def withdraw_compilers(folder: str, environ: dict[str, str]) -> list[str]:
    """Unset a CC or CXX of ours that the makefile would take for the user's choice. Give those."""
    try:
        names = makefile.own_default_compilers(makefile.read(folder, os.listdir(folder)))
        exported = json.loads(environ[_UNDO_VARIABLE])["set"] if names else {}
    except (OSError, ValueError, KeyError, TypeError):  # no such folder, or nothing of ours is set
        return []
    ours = [name for name in sorted(names) if exported.get(name) == [None, environ.get(name)]]
    for name in ours:
        del environ[name]
    return ours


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
