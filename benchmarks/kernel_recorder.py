"""Stands behind the shims for same_kernels.py: notes nvcc's compiles, and gives empty objects.

Usage: kernel_recorder.py CALLS.jsonl COMPILER ARGUMENT...
"""

from __future__ import annotations

import json
import os
import sys
from pathlib import Path

from nvcc_recorder import option_value, write_empty_object

READ_BY_NVCC = ("PATH", "CPATH", "CPLUS_INCLUDE_PATH", "NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS")


def main() -> None:
    calls, command = Path(sys.argv[1]), sys.argv[2:]
    sources = [Path(w).absolute() for w in command if w.endswith((".cu", ".cpp", ".cc"))]
    is_ours = len(sources) == 1 and sources[0].is_relative_to(calls.parent / "tree")
    if not (is_ours and option_value(command, "-o") and "-c" in command):
        os.execv(command[0], command)
    write_empty_object(command, str(sources[0]))
    if sources[0].suffix == ".cu":
        variables = {name: os.environ[name] for name in READ_BY_NVCC if name in os.environ}
        call = {"command": command, "folder": os.getcwd(), "variables": variables}
        with calls.open("a") as file:
            file.write(json.dumps(call) + "\n")


if __name__ == "__main__":
    main()
