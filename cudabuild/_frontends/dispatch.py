"""Hand a command line to the front end that knows it."""

from __future__ import annotations

import importlib
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from .._core.process import Environ
from .._host.python import is_python
from .._runtime.hook.python_command import parse_python_command, tool_of_script
from .grammars import Reading, read_command
from .program import Program
from .protocol import Frontend

_UV_BACKEND = "uv's back end"
# By the tool: the module, imported only then, and its parser. A parser takes the tool's own words,
# its arguments, the environment and the folder, and may give None.
_PARSERS = {
    "pip": ("pip", "parse"),
    "uv": ("uv", "parse"),
    "build": ("build", "BuildCommand"),
    "setup.py": ("build", "SetupScript"),
    **dict.fromkeys(("conda", "mamba", "micromamba"), ("conda", "parse")),
    _UV_BACKEND: ("uv_backend", "parse"),
    "": ("native", "parse"),
}


class ToolCall(NamedTuple):
    tool: str | None  # a key of _PARSERS; None for Python code that has no file
    program: tuple[str, ...]  # such as `python -m pip`
    arguments: tuple[str, ...]

    def read(self) -> Reading | None:
        """Give its verb and options, if it is a call of pip, uv or build that may build."""
        return read_command(self.tool or "", self.arguments)


def split_assignments(argv: Sequence[str]) -> tuple[dict[str, str], list[str]]:
    """Take `env A=1` or a bare `A=1` off the front."""
    words = list(argv)
    if len(words) > 1 and words[0] == "env" and re.match(r"[A-Za-z_]\w*=", words[1]):
        words.pop(0)
    assigned = {}
    while len(words) > 1 and (match := re.fullmatch(r"([A-Za-z_]\w*)=(.*)", words[0], re.DOTALL)):
        assigned[match[1]] = match[2]
        words.pop(0)
    return assigned, words


def find_tool(argv: Sequence[str]) -> ToolCall:
    words = tuple(argv)
    if not words:
        return ToolCall(None, (), ())
    if not is_python(words[0]):
        name = os.path.basename(words[0])
        tool = name if name in _PARSERS and name != "build" else tool_of_script(name)
        return ToolCall(tool, words[:1], words[1:])
    command = parse_python_command(words)
    program, arguments = words[: command.length], words[command.length :]
    if command.is_uv_backend:
        return ToolCall(_UV_BACKEND, program, arguments)
    if command.option == "m" and command.name in _PARSERS:
        return ToolCall(command.name, program, arguments)
    has_file = command.option != "c" and command.name not in ("", "-")
    return ToolCall(command.tool if has_file else None, program, arguments)


def is_uv_backend(argv: Sequence[str]) -> bool:
    return find_tool(argv).tool == _UV_BACKEND


def parse_command(argv: Sequence[str], environ: Environ, cwd: Path) -> Frontend:
    words, call = tuple(argv), find_tool(argv)
    reading = call.read()
    if call.tool is None or (reading and reading.options.has("--help", "--version")):
        return Program(words)
    if reading and reading.doubt:
        cause = f"cannot tell whether {reading.doubt} takes a value, so this runs unchanged"
        return Program(words, (f"{cause}; write it in full, or as {reading.doubt}=VALUE",))
    module, parser = _PARSERS[call.tool]
    parse = getattr(importlib.import_module(f".{module}", __package__), parser)
    return parse(call.program, call.arguments, environ, cwd) or Program(words)


def builds_packages(argv: Sequence[str], environ: Environ, cwd: Path) -> bool:
    """Tell whether cudabuild would stay around this command for the packages that it builds."""
    call = find_tool(argv)
    if call.tool not in ("pip", "uv", "build", "setup.py"):
        return False
    request, reading = parse_command(argv, environ, cwd).request, call.read()
    only_runs_a_program = reading and reading.verb == "run" and not request.installs
    return request.builds_for_python and not only_runs_a_program
