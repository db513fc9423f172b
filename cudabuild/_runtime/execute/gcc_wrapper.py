"""What gcc's -wrapper starts in place of each of its programs. It trims the preprocessor's text."""

from __future__ import annotations

import os
import sys

from ..rewrite.programs import replace_process

NOTES_VARIABLE = "CUDABUILD_TRIM_NOTES"  # the file for a line on each text: TRIMMED, or why not
TRIMMED = "trimmed"
NOT_TORCHS = "it reads none"


def main() -> int:
    argv = sys.argv[2:]
    folders = [
        word.removeprefix("-I") for word in argv if word.rstrip("/").endswith("torch/include")
    ]
    if not (folders and "-E" in argv and "-o" in argv[:-1] and argv[0].endswith("cc1plus")):
        return replace_process(argv, dict(os.environ))
    from .process import exit_status

    status = exit_status(os.waitpid(os.posix_spawn(argv[0], argv, os.environ), 0)[1])
    if status == 0:
        with open(os.environ[NOTES_VARIABLE], "a", encoding="utf-8") as notes:
            print(_trim_file(argv[argv.index("-o") + 1], folders[0]), file=notes, flush=True)
    os._exit(status)  # without freeing a million objects one by one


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
