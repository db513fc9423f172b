"""Stands behind the shims for recipe_checks.py: records each compile, and lets only one run.

Usage: nvcc_recorder.py SETTINGS.json COMPILER ARGUMENT...
"""

from __future__ import annotations

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

CMAKE_PROBE = re.compile(r"CMakeScratch|CMakeTmp|CompilerId")


def option_value(words: list[str], *names: str) -> str | None:
    return next((value for name, value in zip(words, words[1:]) if name in names), None)


def put_behind_shims(recorder: list, folder: Path, cuda: Path, env: dict) -> dict[str, str]:
    """Put a recorder where a site puts its wrapper scripts, and give the variables for that."""
    folder.mkdir()
    for name, program in (("nvcc", cuda / "bin/nvcc"), ("g++", shutil.which("g++"))):
        words = shlex.join(map(str, [*recorder, program]))
        (folder / name).write_text(f'#!/bin/sh\nexec {words} "$@"\n')
        (folder / name).chmod(0o755)
    return {"PATH": f"{folder}:{env['PATH']}", "CXX": f"{folder}/g++", "CUDA_HOME": str(cuda)}


def write_empty_object(command: list[str], source: str) -> None:
    output = option_value(command, "-o")
    Path(output).write_bytes(b"")
    if depfile := option_value(command, "-MF", "--dependency-output"):
        Path(depfile).write_text(f"{output}: {source}\n")


def main() -> int:
    settings, command = json.loads(Path(sys.argv[1]).read_text()), sys.argv[2:]
    output = option_value(command, "-o")
    sources = [os.path.abspath(word) for word in command if word.endswith((".cu", ".cpp", ".cc"))]
    is_ours = len(sources) == 1 and sources[0].startswith(settings["tree"])
    if not (is_ours and output and "-c" in command) or CMAKE_PROBE.search(sources[0]):
        os.execv(command[0], command)
    is_nvcc = os.path.basename(command[0]) == "nvcc"
    is_chosen = is_nvcc and sources[0].endswith(settings["compile"])
    status = 0
    if is_chosen:
        status = subprocess.call(command)
    elif os.path.exists(settings["object"]):
        sys.exit("recipe_checks: the chosen file is compiled, so the build ends here")
    else:
        write_empty_object(command, sources[0])  # so that the build goes on to the chosen file
    if is_nvcc:
        call = {"source": sources[0], "flags": command[1:], "status": status}
        if is_chosen and status == 0:
            Path(settings["object"]).write_bytes(Path(output).read_bytes())
        with open(settings["calls"], "a") as calls:
            calls.write(json.dumps(call) + "\n")
    return status


if __name__ == "__main__":
    sys.exit(main())
