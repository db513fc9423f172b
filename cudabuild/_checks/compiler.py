"""The host compilers, the linker and Python's headers."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path

from .._core.finding import ERROR, WARNING, Finding, Severity
from .._core.fix import Fix
from .._core.process import Environ, path_entries, which
from .._core.settings import Settings
from .._core.versions import format_version
from .._host import compilers
from .._host.python import TargetPython
from .._package.subjects import Subjects
from .._toolchain.choose_compilers import UNFIT_FAMILIES, is_too_new, is_too_old, least_gcc
from .._toolchain.model import Toolchain
from .fixes import Fixes
from .tools import version_of_program


def check_compilers(
    subjects: Subjects, toolchain: Toolchain, environ: Environ, settings: Settings, fixes: Fixes
) -> Iterator[Finding]:
    if not (subjects.uses_torch or subjects.who_needs("cuda")):
        return
    cc, cxx, nvcc = toolchain.cc, toolchain.cxx, toolchain.nvcc
    torch = toolchain.torch if subjects.uses_torch else None

    def fitting_gcc() -> Fix:
        return fixes.get_gcc(least_gcc(torch), nvcc.newest_gcc if nvcc else None)

    if cxx is None:
        yield Finding("no-compiler", ERROR, "there is no C++ compiler", fitting_gcc())
        return
    if nvcc and subjects.who_needs("cuda") and is_too_new(cxx, nvcc):
        flags = " ".join(environ.get(f"NVCC_{end}_FLAGS", "") for end in ("APPEND", "PREPEND"))
        is_overridden = re.search("allow-unsupported-compiler|-ccbin", flags)
        newest = nvcc.newest_gcc if cxx.family == "gcc" else nvcc.newest_clang
        message = f"{cxx} is too new: this nvcc takes {cxx.family} up to {newest}"
        yield Finding(
            "compiler-too-new", WARNING if is_overridden else ERROR, message, fitting_gcc()
        )
    if is_too_old(cxx, torch):
        message = f"{cxx} is too old: this torch needs gcc {least_gcc(torch)} or later"
        yield Finding("compiler-too-old", ERROR, message, fitting_gcc())
    unfit = next((c for c in (cxx, cc) if c and c.family in UNFIT_FAMILIES), None)
    if torch and unfit:
        message = f"{unfit} cannot build torch extensions, which need gcc or clang"
        severity: Severity = WARNING if settings.host_compiler else ERROR
        yield Finding("compiler-unfit", severity, message, fitting_gcc())
    elif cc and (cc.family, cc.version[:1]) != (cxx.family, cxx.version[:1]):
        partner = compilers.partner(cxx, False, environ)
        fix = Fix.set_variable("CC", partner.command[0]) if partner else Fix.unset("CC", "CXX")
        yield Finding("compiler-mix", WARNING, f"CC is {cc}, but CXX is {cxx}", fix)


def check_python_headers(
    python: TargetPython | None, environ: Environ, fixes: Fixes
) -> Iterator[Finding]:
    if python is None:
        return
    flags = " ".join(environ.get(name, "") for name in ("CFLAGS", "CXXFLAGS", "CPPFLAGS"))
    listed = [*path_entries("CPATH", environ), *path_entries("CPLUS_INCLUDE_PATH", environ)]
    listed += re.findall(r"(?:-I|-isystem) *(\S+)", flags)
    folders = [python.include, python.prefix / "include", *map(Path, listed)]
    if not any((folder / "Python.h").exists() for folder in folders):
        message = f"{python.include} holds no Python.h"
        yield Finding("no-python-headers", ERROR, message, fixes.get_python_headers())


def check_conda_linker(toolchain: Toolchain, environ: Environ) -> Iterator[Finding]:
    python, cxx = toolchain.python, toolchain.cxx
    if python is None or cxx is None or "conda" in Path(cxx.command[0]).name:
        return
    linker, system = python.base_prefix / "compiler_compat/ld", which("ld", environ)
    if not linker.exists() or system is None:
        return
    old, new = (version_of_program(program, environ) for program in (linker, system))
    if old[:2] < new[:2]:
        message = (
            f"conda's linker {linker} ({format_version(old) or 'of no known version'}) is older "
            f"than the compiler's ({format_version(new)}), and may not read this system's libraries"
        )
        yield Finding("conda-linker", WARNING, message, Fix.run("mv", str(linker), f"{linker}.old"))
