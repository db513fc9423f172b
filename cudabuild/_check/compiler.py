"""The host compiler, the linker and the build tools."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator
from pathlib import Path

from .._model import ERROR, WARNING, Compiler, Finding
from .._resolve.compiler import UNFIT_FAMILIES, is_too_new, is_too_old, least_gcc, show
from .._survey import compilers
from .._survey.command import INSTALLERS, Kind
from .._survey.programs import ask, which
from .._versions import Version, dotted, numbers
from .scope import Scope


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
        yield Finding("no-compiler", ERROR, "there is no C++ compiler", _load_gcc(scope))
        return
    if nvcc and scope.who_needs("cuda") and is_too_new(cxx, nvcc):
        flags = [
            scope.situation.environ.get(f"NVCC_{end}_FLAGS", "") for end in ("APPEND", "PREPEND")
        ]
        is_overridden = re.search("allow-unsupported-compiler|-ccbin", " ".join(flags))
        newest = nvcc.newest_gcc if cxx.family == "gcc" else nvcc.newest_clang
        message = f"{show(cxx)} is too new: this nvcc takes {cxx.family} up to {newest}"
        yield Finding(
            "compiler-too-new", WARNING if is_overridden else ERROR, message, _load_gcc(scope)
        )
    if is_too_old(cxx, torch):
        message = f"{show(cxx)} is too old: this torch needs gcc {least_gcc(torch)} or later"
        yield Finding("compiler-too-old", ERROR, message, _load_gcc(scope))
    unfit = next((c for c in (cxx, cc) if c and c.family in UNFIT_FAMILIES), None)
    if torch and unfit:
        is_insisted = bool(scope.situation.settings.host_compiler)
        message = f"{show(unfit)} cannot build torch extensions, which need gcc or clang"
        yield Finding(
            "compiler-unfit", WARNING if is_insisted else ERROR, message, _load_gcc(scope)
        )
    elif cc and (cc.family, cc.version[:1]) != (cxx.family, cxx.version[:1]):
        partner = compilers.partner(cxx, False, scope.situation.environ)
        fix = f"export CC={shlex.quote(partner.command[0])}" if partner else "unset CC CXX"
        yield Finding("compiler-mix", WARNING, f"CC is {show(cc)}, but CXX is {show(cxx)}", fix)


def _load_gcc(scope: Scope) -> str:
    situation, nvcc = scope.situation, scope.toolchain.nvcc
    least = least_gcc(situation.torch if scope.uses_torch else None)
    newest = (nvcc.newest_gcc if nvcc else None) or 99

    def fits(version: Version) -> bool:
        return (least,) <= version[:1] <= (newest,)

    def export(gcc: Compiler) -> str:
        return f"unset CC; export CXX={shlex.quote(gcc.command[0])}"

    others = (gcc for gcc in compilers.other_gccs(situation.environ) if fits(gcc.version))
    conda = f"conda install -c conda-forge 'gxx>={least},<{newest + 1}'"
    otherwise = next(map(export, others), conda)
    fix = scope.advisor.fix("gcc", otherwise, fits)
    is_pinned = any(name in situation.environ for name in ("CC", "CXX"))
    by_module = any(map(situation.hints.setter_of, ("CC", "CXX")))
    return f"unset CC CXX && {fix}" if fix != otherwise and is_pinned and not by_module else fix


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
        version = dotted(target.version[:2])
        otherwise = f"conda create -n py python={version}"
        proposal = scope.advisor.propose("python", None, target.version[:2])
        fix = f"{proposal or otherwise}  # then make the environment anew with that Python"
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
        yield Finding(
            "conda-linker", WARNING, message, shlex.join(["mv", str(linker), f"{linker}.old"])
        )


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
            install = scope.pip_install(f"{tool}>={dotted(least)}")
            fix = scope.advisor.fix(tool, install, least.__le__)
            found = f"{program} is {dotted(version)}" if program else "there is none"
            code = "tool-too-old" if program else "tool-missing"
            yield Finding(code, ERROR, f"{tool} {dotted(least)} or later is needed; {found}", fix)
