"""What gcc's -wrapper starts in place of each of its programs. It trims the preprocessor's text."""

from __future__ import annotations

import os
import sys

from ..rewrite.programs import replace_process

NOTES_VARIABLE = "CUDABUILD_TRIM_NOTES"  # the file for a line on each text: TRIMMED, or why not
TRIMMED = "trimmed"
NOT_TORCHS = "it reads none"
# Of the memory that trimming saves, some is spent on collecting gcc's garbage less often.
_LARGER_HEAP = f"--param=ggc-min-heapsize={512 << 10}"  # in KiB; gcc's own is 128 MiB at most


def main() -> int:
    argv = sys.argv[2:]
    folders = [
        word.removeprefix("-I") for word in argv if word.rstrip("/").endswith("torch/include")
    ]
    if not (folders and "-E" in argv and "-o" in argv[:-1] and argv[0].endswith("cc1plus")):
        more = [_LARGER_HEAP] if _has_room_for_garbage(argv) else []
        return replace_process([*argv, *more], dict(os.environ))
    from .process import exit_status

    status = exit_status(os.waitpid(os.posix_spawn(argv[0], argv, os.environ), 0)[1])
    if status == 0:
        with open(os.environ[NOTES_VARIABLE], "a", encoding="utf-8") as notes:
            print(_trim_file(argv[argv.index("-o") + 1], folders[0]), file=notes, flush=True)
    os._exit(status)  # without freeing a million objects one by one


def _has_room_for_garbage(argv: list[str]) -> bool:
    """Is it the compile of a trimmed text, with neither a limit nor a heap of the user's choice?"""
    if not argv[0].endswith("cc1plus") or any("ggc-min-" in word for word in argv):
        return False
    import resource

    limits = (resource.RLIMIT_AS, resource.RLIMIT_DATA, resource.RLIMIT_RSS)
    if any(resource.getrlimit(limit)[0] != resource.RLIM_INFINITY for limit in limits):
        return False
    with open(os.environ[NOTES_VARIABLE], encoding="utf-8") as notes:
        return TRIMMED in notes.read().splitlines()


def _trim_file(path: str, torch_folder: str) -> str:
    import gc

    from ..trim.regions import CannotTrim
    from ..trim.shake import trim

    gc.disable()
    with open(path, encoding="latin-1", newline="") as file:
        text = file.read()
    try:
        trimmed = trim(text, torch_folder)
    except CannotTrim as reason:
        return str(reason)
    if len(trimmed) == len(text):
        return NOT_TORCHS
    with open(path, "w", encoding="latin-1", newline="") as file:
        file.write(trimmed)
    return TRIMMED
