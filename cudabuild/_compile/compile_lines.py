"""The compiler lines of a build: in a ninja file, and as far as the parent has to read them."""

from __future__ import annotations

import json
import logging
import os
import shlex
import subprocess
import tempfile
from typing import NamedTuple

from .._runtime.protocol import Call, ShimSettings
from .._runtime.rewrite.inputs import ViewFacts
from .._runtime.rewrite.programs import find_real_tool, which
from .._runtime.rewrite.unit import SOURCE_ENDINGS

_log = logging.getLogger(__name__)
_ROLES = ("nvcc", "cc", "cxx")


class CompileLine(NamedTuple):
    words: list[str]
    folder: str
    role: str  # that of the shim which it starts; empty for any other program
    source: str  # empty unless it has just one
    output: str

    def key(self, settings: ShimSettings) -> str:
        """Name the file as its shim will."""
        return f"{settings.package}:{os.path.relpath(self.source, settings.roots.get('src', '/'))}"

    def own_header_folders(self, settings: ShimSettings) -> list[str]:
        named = (os.path.join(self.folder, word[2:]) for word in self.words if word[:2] == "-I")
        return [folder for folder in named if folder.startswith(settings.roots.get("src", "\0"))]


def read_line(
    words: list[str], folder: str, view: ViewFacts, environ: dict[str, str]
) -> CompileLine:
    roles = {os.path.join(view.folder, view.shims[r]): r for r in _ROLES if r in view.shims}
    sources = [word for word in words[1:] if word.endswith(SOURCE_ENDINGS) and word[0] != "-"]
    outputs = [word for previous, word in zip(words, words[1:]) if previous == "-o"]
    return CompileLine(
        words,
        folder,
        role=roles.get(which(words[0], environ), "") if words else "",
        source=os.path.join(folder, sources[0]) if len(sources) == 1 else "",
        output=real_name(os.path.join(folder, outputs[-1])) if outputs else "",
    )


def real_name(path: str) -> str:
    """Give one spelling for a file that may not exist yet."""
    folder, name = os.path.split(path)
    return os.path.join(os.path.realpath(folder), name)


def split_command(line: str) -> list[str]:
    try:
        return shlex.split(line)
    except ValueError as error:
        _log.debug("cannot split a command of build.ninja: %s", error)
        return []


def list_ninja_lines(call: Call, view: ViewFacts) -> list[tuple[CompileLine, bool]]:
    """Give each line of a call's ninja file, and whether it is out of date now.

    Raises OSError, ValueError or CalledProcessError.
    """
    environ = {**call.environ, "NINJA_STATUS": ""}
    ninja = find_real_tool("ninja", view.ninja, environ) or "ninja"
    with tempfile.NamedTemporaryFile() as file:
        file.write(os.fsencode(call.ninja_file))
        file.flush()

        def ask(*options: str) -> str:
            argv = [ninja, "-f", file.name, *options]
            done = subprocess.run(
                argv, cwd=call.folder, env=environ, capture_output=True, check=True
            )
            return os.fsdecode(done.stdout)

        edges, due = json.loads(ask("-t", "compdb")), set(ask("-n", "-v").splitlines())
    lines = []
    for edge in edges:
        line = read_line(split_command(edge["command"]), call.folder, view, call.environ)
        line = line._replace(output=real_name(os.path.join(call.folder, edge["output"])))
        if "$" in edge["command"] or "`" in edge["command"]:  # only a shell knows what these become
            line = line._replace(role="")
        lines.append((line, edge["command"] in due))
    return lines
