"""The host compilers."""

from __future__ import annotations

import os
import re

from .._core.fix import Fix
from .._core.origin import Origin, Source
from .._errors import UserError
from .._knowledge import table
from .._model import WARNING, Compiler, Finding, Nvcc, Torch
from .._survey import compilers
from .._survey.situation import Situation
from .._versions import dotted

UNFIT_FAMILIES = ("nvhpc", "cray", "intel")


def least_gcc(torch: Torch | None) -> int:
    if torch is None:
        return 0
    row = table("compatibility")["standard"].get(str(torch.standard), {})
    least: int = max(torch.least_gcc, row.get("gcc", 0))
    return least


def is_too_new(compiler: Compiler, nvcc: Nvcc | None) -> bool:
    limits = {"gcc": nvcc.newest_gcc, "clang": nvcc.newest_clang} if nvcc else {}
    newest = limits.get(compiler.family)
    return newest is not None and compiler.version[:1] > (newest,)


def is_too_old(compiler: Compiler, torch: Torch | None) -> bool:
    return compiler.family == "gcc" and compiler.version < (least_gcc(torch),)


def show(compiler: Compiler) -> str:
    return f"{compiler.family} {dotted(compiler.version)} ({compiler.command[0]})"


def choose(
    situation: Situation,
    nvcc: Nvcc | None,
    torch: Torch | None,
    notes: list[str],
    findings: list[Finding],
) -> tuple[Compiler | None, Compiler | None]:
    """The C and the C++ compiler. `torch` is given if the build is for it."""
    environ, setting = situation.environ, situation.settings.host_compiler
    if setting:
        cxx = compilers.identify(setting, situation.config.origins["host_compiler"], environ)
        if cxx is None:
            raise UserError(f"the host compiler {setting} does not exist", "name a g++ that does")
        return compilers.partner(cxx, False, environ), cxx._replace(chosen_by_user=True)

    cc, cxx = (_from_variable(name, situation, findings) for name in ("CC", "CXX"))
    cxx = cxx or (cc and compilers.partner(cc, True, environ))
    cxx = cxx and cxx._replace(chosen_by_user=cxx.chosen_by_user or bool(cc and cc.chosen_by_user))
    cxx = cxx or _from_variable("CUDAHOSTCXX", situation, findings) or _default(situation)
    if cxx is None:
        return cc, None

    def fits(compiler: Compiler) -> bool:
        return not is_too_new(compiler, nvcc) and not is_too_old(compiler, torch)

    is_unfit = torch is not None and any(c and c.family in UNFIT_FAMILIES for c in (cc, cxx))
    if is_unfit or not (cxx.chosen_by_user or fits(cxx)):
        better = next(filter(fits, compilers.other_gccs(environ)), None)
        if better:
            why = "cannot build torch extensions" if is_unfit else "does not fit nvcc and torch"
            notes.append(
                f"using {show(better)}: {show(cxx)} from {cxx.origin} {why} "
                "(--host-compiler overrides)"
            )
            cc, cxx = None, better
    return cc or compilers.partner(cxx, False, environ) or _default(situation, "gcc", "cc"), cxx


def _from_variable(name: str, situation: Situation, findings: list[Finding]) -> Compiler | None:
    value = situation.environ.get(name)
    if not value:
        return None
    origin = Origin.of_variable(name, situation.hints.setter_of(name))
    compiler = compilers.identify(value, origin, situation.environ)
    if compiler is None and not situation.stale_modules:
        message = f"{name}={value} is no program, so it is passed over"
        findings.append(Finding("unusable-variable", WARNING, message, Fix.unset(name)))
    return compiler and compiler._replace(chosen_by_user=True)


def _default(situation: Situation, *names: str) -> Compiler | None:
    for name in names or ("g++", "c++", "clang++"):
        compiler = compilers.identify(name, Origin.of_search("PATH"), situation.environ)
        if compiler is None:
            continue
        folder = os.path.dirname(compiler.command[0])
        for module in situation.modules:
            if folder in map(os.path.normpath, module.values.get("PATH", [])):
                # A gcc that some other module drags along is nobody's choice.
                is_choice = re.search(r"gcc|gnu|llvm|clang", module.name, re.I) is not None
                origin = Origin(Source.MODULE, module.name)
                return compiler._replace(origin=origin, chosen_by_user=is_choice)
        return compiler
    return None
