"""The build tools: cmake, ninja, and those that a recipe names."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from .._core.finding import ERROR, Finding
from .._core.process import Environ, run_and_capture, which
from .._core.versions import Version, format_version, parse_version
from .._frontends.request import Activity, NativeTool, Request
from .._package.source import Source
from .._package.subjects import Subjects
from .fixes import Fixes

_LEAST_NINJA_FOR_TORCH = (1, 3)


def version_of_program(program: Path, environ: Environ) -> Version:
    banner = run_and_capture([program, "--version"], environ).stdout.partition("\n")[0]
    return parse_version(re.sub(r"\(.*\)", "", banner))


def check_tools(
    subjects: Subjects, request: Request, argv: Sequence[str], environ: Environ, fixes: Fixes
) -> Iterator[Finding]:
    wanted: dict[str, Version] = {}
    for subject in subjects:
        recipe, source = subject.recipe, subject.source
        if recipe:
            wanted |= {tool: parse_version(version) for tool, version in recipe.tools.items()}
        if source and source.least_cmake and _uses_cmake_on_path(source, request):
            wanted["cmake"] = source.least_cmake
    if subjects.uses_torch and which("ninja", environ):  # else the view brings ours
        wanted.setdefault("ninja", _LEAST_NINJA_FOR_TORCH)
    for tool, least in wanted.items():
        is_the_command = bool(argv) and Path(argv[0]).name == tool
        program = which(argv[0] if is_the_command else tool, environ)
        version = version_of_program(program, environ) if program else ()
        needed = f"{tool} {format_version(least)} or later is needed"
        if program is None and tool != "ninja":
            message = f"{needed}; there is none"
            yield Finding("tool-missing", ERROR, message, fixes.get_tool(tool, least))
        elif version and version < least:
            message = f"{needed}; {program} is {format_version(version)}"
            yield Finding("tool-too-old", ERROR, message, fixes.get_tool(tool, least))


def _uses_cmake_on_path(source: Source, request: Request) -> bool:
    if not request.builds_for_python:
        return request.tool is NativeTool.CMAKE or request.activity is Activity.NOTHING
    # Declared build requirements are installed, and these back ends fetch their own cmake.
    brings_its_own = re.search("cmake|scikit.build", " ".join(source.build_requires))
    return source.runs_cmake and not brings_its_own
