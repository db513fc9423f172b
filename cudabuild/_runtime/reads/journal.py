"""The file to which every process of one build appends what it has read."""

from __future__ import annotations

import json
import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping

VARIABLE = "CUDABUILD_READS"  # names the journal; set only while a wheel is built for the cache

# The kinds of entry. Each has a list of strings.
FILES = "files"  # whose content, or absence, mattered
FOLDERS = "folders"  # whose list of names mattered
PATHS = "paths"  # of which only the existence mattered
WRITTEN = "written"  # files that the build made itself
VARIABLES = "variables"
PACKAGES = "packages"  # distributions that were asked for by name
PROGRAMS = "programs"  # the words of one command
PROCESSES = "processes"  # the words of a command that notes its own reads
UNSEEN = "unseen"  # why the journal cannot be whole


def note(environ: Mapping[str, str], kind: str, values: Iterable[str]) -> None:
    path = environ.get(VARIABLE)
    if not path:
        return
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
    if not is_written and os.path.exists(path):
        os.unlink(path)
