"""The host compiler, the linker and the build tools."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path

from .._core.fix import Fix
from .._model import ERROR, WARNING, Finding
from .._resolve.compiler import UNFIT_FAMILIES, is_too_new, is_too_old, least_gcc, show
from .._survey import compilers
from .._survey.command import INSTALLERS, Kind
from .._survey.programs import ask, which
from .._versions import Version, dotted, numbers
from .scope import Scope
from .toolchain_fixes import get_gcc, get_python_headers, get_tool


def check(scope: Scope) -> Iterator[Finding]:
    if scope.uses_torch or scope.who_needs("cuda"):
        yield from _compilers(scope)
    if scope.uses_torch:
        yield from _python_headers(scope)
        yield from _conda_linker(scope)
    yield from _tools(scope)


def _compilers(scope: Scope) -> Iterator[Finding]:
    cc, cxx, nvcc = scope.toolchain.cc, scope.toolchain.cxx, scope.toolchain.nvcc
    torch = scope.situation.torch if scope.uses_torch else None
    if cxx is None:
        yield Finding("no-compiler", ERROR, "there is no C++ compiler", fitting_gcc(scope))
        return
    if nvcc and scope.who_needs("cuda") and is_too_new(cxx, nvcc):
        flags = [
            scope.situation.environ.get(f"NVCC_{end}_FLAGS", "") for end in ("APPEND", "PREPEND")
        ]
        is_overridden = re.search("allow-unsupported-compiler|-ccbin", " ".join(flags))
        newest = nvcc.newest_gcc if cxx.family == "gcc" else nvcc.newest_clang
        message = f"{show(cxx)} is too new: this nvcc takes {cxx.family} up to {newest}"
        yield Finding(
            "compiler-too-new", WARNING if is_overridden else ERROR, message, fitting_gcc(scope)
        )
    if is_too_old(cxx, torch):
        message = f"{show(cxx)} is too old: this torch needs gcc {least_gcc(torch)} or later"
        yield Finding("compiler-too-old", ERROR, message, fitting_gcc(scope))
    unfit = next((c for c in (cxx, cc) if c and c.family in UNFIT_FAMILIES), None)
    if torch and unfit:
        is_insisted = bool(scope.situation.settings.host_compiler)
        message = f"{show(unfit)} cannot build torch extensions, which need gcc or clang"
        yield Finding(
            "compiler-unfit", WARNING if is_insisted else ERROR, message, fitting_gcc(scope)
        )
    elif cc and (cc.family, cc.version[:1]) != (cxx.family, cxx.version[:1]):
        partner = compilers.partner(cxx, False, scope.situation.environ)
        fix = Fix.set_variable("CC", partner.command[0]) if partner else Fix.unset("CC", "CXX")
        yield Finding("compiler-mix", WARNING, f"CC is {show(cc)}, but CXX is {show(cxx)}", fix)


def fitting_gcc(scope: Scope) -> Fix:
    """How to get a gcc that both torch and nvcc accept."""
    nvcc = scope.toolchain.nvcc
    least = least_gcc(scope.situation.torch if scope.uses_torch else None)
    return get_gcc(scope, least, nvcc.newest_gcc if nvcc else None)


def _python_headers(scope: Scope) -> Iterator[Finding]:
    target, environ = scope.situation.target, scope.situation.environ
    if target is None:
        return
    listed = ":".join(environ.get(name, "") for name in ("CPATH", "CPLUS_INCLUDE_PATH")).split(":")
    listed += re.findall(
        r"(?:-I|-isystem) *(\S+)",
        " ".join(environ.get(name, "") for name in ("CFLAGS", "CXXFLAGS", "CPPFLAGS")),
    )
    folders = [target.include, target.prefix / "include", *map(Path, filter(None, listed))]
    if not any((folder / "Python.h").exists() for folder in folders):
        fix = get_python_headers(scope)
        yield Finding("no-python-headers", ERROR, f"{target.include} holds no Python.h", fix)


def _conda_linker(scope: Scope) -> Iterator[Finding]:
    target, environ = scope.situation.target, scope.situation.environ
    cxx = scope.toolchain.cxx
    if target is None or cxx is None or "conda" in Path(cxx.command[0]).name:
        return
    linker, system = target.base_prefix / "compiler_compat/ld", which("ld", environ)
    if not linker.exists() or system is None:
        return
    old, new = (_version_of(program, scope) for program in (linker, system))
    if old[:2] < new[:2]:
        message = (
            f"conda's linker {linker} ({dotted(old) or 'of no known version'}) is older than the "
            f"compiler's ({dotted(new)}), and may not read this system's libraries"
        )
        yield Finding("conda-linker", WARNING, message, Fix.run("mv", str(linker), f"{linker}.old"))


def _version_of(program: Path, scope: Scope) -> Version:
    banner = ask([program, "--version"], scope.situation.environ).out.partition("\n")[0]
    return numbers(re.sub(r"\(.*\)", "", banner))


def _tools(scope: Scope) -> Iterator[Finding]:
    situation = scope.situation
    wanted: dict[str, Version] = {}
    for subject in scope.subjects:
        source = subject.source
        tools = subject.recipe.tools if subject.recipe else {}
        wanted |= {tool: numbers(version) for tool, version in tools.items()}
        runs_cmake = (
            situation.command.verb.startswith("cmake") or situation.command.kind is Kind.NONE
        )
        if source and situation.command.kind in (*INSTALLERS, Kind.SETUP):
            # Declared build requirements are installed, and these back ends fetch their own cmake.
            brings_it = re.search("cmake|scikit.build", " ".join(source.build_requires))
            runs_cmake = source.runs_cmake and not brings_it
        if source and source.least_cmake and runs_cmake:
            wanted["cmake"] = source.least_cmake
    if scope.uses_torch and which("ninja", situation.environ):  # else the view brings ours
        wanted.setdefault("ninja", (1, 3))
    for tool, least in wanted.items():
        named = situation.command.argv[0] if situation.command.program == tool else tool
        program = which(named, situation.environ)
        version = _version_of(program, scope) if program else ()
        if (program is None and tool != "ninja") or (version and version < least):
            fix = get_tool(scope, tool, least)
            found = f"{program} is {dotted(version)}" if program else "there is none"
            code = "tool-too-old" if program else "tool-missing"
            yield Finding(code, ERROR, f"{tool} {dotted(least)} or later is needed; {found}", fix)
