"""The file to which every process of one build appends what it has read."""

from __future__ import annotations

import contextlib
import json
import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

VARIABLE = "CUDABUILD_READS"  # names the journal; set only while a wheel is built for the cache
VARIABLES_VARIABLE = "CUDABUILD_READS_VARIABLES"  # the same, for any other wheel
SOURCE_VARIABLE = "CUDABUILD_READS_SOURCE"  # names the folder of that wheel's source

# The kinds of entry. Each has a list of strings.
FILES = "files"  # whose content, or absence, mattered
FOLDERS = "folders"  # whose list of names mattered
PATHS = "paths"  # of which only the existence mattered
LINKS = "links"  # symbolic ones, whose target mattered
HEADERS = "headers"  # files that a compiler found by searching
SEARCHED = "searched"  # the folders in which it searched
MISSED = "missed"  # the names of headers that it did not find
MADE = "made"  # files and folders that the build made itself
MADE_LINKS = "made links"  # symbolic ones: each a path, a NUL, and where it led
MODULES = "modules"  # top-level ones that were looked for
PACKAGES = "packages"  # distributions that were asked for by name
ALL_PACKAGES = "all packages"  # who may have looked at any distribution
PROGRAMS = "programs"  # that were looked for: each a name, a NUL, and the PATH that was searched
LIBRARIES = "libraries"  # names that the loader was asked for
OWN_VARIABLES = "own variables"  # for which the package's own code asked
VARIABLES = "variables"  # for which other code asked
PATH_READERS = "path readers"  # functions of other code that asked for PATH
PATH_SEARCHERS = "path searchers"  # those of them that went on to look for a program on it
ALL_VARIABLES = "all variables"  # who may have read any
CPU = "cpu"  # what looked at this machine's processor
UNSEEN = "unseen"  # why the journal cannot be whole


def note(path: str, kind: str, values: Iterable[str]) -> None:
    """Append one entry. A journal that cannot take it is removed, and the wheel not kept."""
    line = json.dumps([kind, list(values)]).encode() + b"\n"
    try:
        # Without O_CREAT: once a write has failed and the journal is gone, it stays gone.
        descriptor = os.open(path, os.O_WRONLY | os.O_APPEND)
        try:
            is_written = os.write(descriptor, line) == len(line)
        finally:
            os.close(descriptor)
    except OSError:
        is_written = False
    if not is_written:
        with contextlib.suppress(OSError):  # another process has removed it
            os.unlink(path)


def note_lookup(path: str, name: str, folders: Iterable[str]) -> None:
    note(path, PROGRAMS, [f"{name}\0{':'.join(folders)}"])


def note_if_script(path: str, program: str) -> None:
    """A script, unlike the tools that we know, may ask for any variable."""
    with contextlib.suppress(OSError), open(program, "rb") as file:  # no script is unreadable
        if file.read(2) == b"#!":
            note(path, ALL_VARIABLES, [program])


def read(path: str) -> dict[str, set[str]]:
    """Give the values of each kind. Raises OSError or ValueError if it is not whole."""
    noted: dict[str, set[str]] = {}
    with open(path, "rb") as file:
        for kind, values in map(json.loads, file):
            noted.setdefault(kind, set()).update(values)
    return noted
