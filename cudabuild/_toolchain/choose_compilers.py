"""Choose the host compilers."""

from __future__ import annotations

import os
import re

from .._core.data import load_table
from .._core.errors import UserError
from .._core.finding import WARNING, Finding
from .._core.fix import Fix
from .._core.origin import DEFAULT, Origin, Source
from .._host import compilers
from .._host.compilers import Compiler
from .._host.torch import Torch
from .hints import Hints
from .model import Nvcc

UNFIT_FAMILIES = ("nvhpc", "cray", "intel")


def least_gcc(torch: Torch | None) -> int:
    if torch is None:
        return 0
    row = load_table("compatibility")["standard"].get(str(torch.standard), {})
    least: int = max(torch.least_gcc, row.get("gcc", 0))
    return least


def is_too_new(compiler: Compiler, nvcc: Nvcc | None) -> bool:
    limits = {"gcc": nvcc.newest_gcc, "clang": nvcc.newest_clang} if nvcc else {}
    newest = limits.get(compiler.family)
    return newest is not None and compiler.version[:1] > (newest,)


def is_too_old(compiler: Compiler, torch: Torch | None) -> bool:
    return compiler.family == "gcc" and compiler.version < (least_gcc(torch),)


class CompilerChooser:
    """`torch` is given if the build is for it. The two lists are added to."""

    def __init__(
        self,
        hints: Hints,
        nvcc: Nvcc | None,
        torch: Torch | None,
        notes: list[str],
        findings: list[Finding],
    ) -> None:
        self._hints = hints
        self._environ = hints.environ
        self._nvcc = nvcc
        self._torch = torch
        self._notes = notes
        self._findings = findings

    def choose(self, stated: str, origin: Origin | None) -> tuple[Compiler | None, Compiler | None]:
        """Give the C and the C++ compiler. `stated` is the host_compiler setting."""
        if stated:
            return self._stated(stated, origin or DEFAULT)
        cc, cxx = self._from_variable("CC"), self._from_variable("CXX")
        if cc and not cxx:
            partner = compilers.partner(cc, True, self._environ)
            cxx = partner and partner._replace(chosen_by_user=True)
        cxx = cxx or self._from_variable("CUDAHOSTCXX") or self._on_path("g++", "c++", "clang++")
        if cxx is None:
            return cc, None
        if better := self._replacement(cc, cxx):
            cc, cxx = None, better
        return cc or compilers.partner(cxx, False, self._environ) or self._on_path("gcc", "cc"), cxx

    def _stated(self, name: str, origin: Origin) -> tuple[Compiler | None, Compiler]:
        cxx = compilers.identify(name, origin, self._environ)
        if cxx is None:
            raise UserError(f"the host compiler {name} does not exist", "name a g++ that does")
        return compilers.partner(cxx, False, self._environ), cxx._replace(chosen_by_user=True)

    def _fits(self, compiler: Compiler) -> bool:
        return not is_too_new(compiler, self._nvcc) and not is_too_old(compiler, self._torch)

    def _replacement(self, cc: Compiler | None, cxx: Compiler) -> Compiler | None:
        is_unfit = self._torch and any(c and c.family in UNFIT_FAMILIES for c in (cc, cxx))
        if not is_unfit and (cxx.chosen_by_user or self._fits(cxx)):
            return None
        better = next(filter(self._fits, compilers.other_gccs(self._environ)), None)
        if better:
            why = "cannot build torch extensions" if is_unfit else "does not fit nvcc and torch"
            self._notes.append(
                f"using {better}: {cxx} from {cxx.origin} {why} (--host-compiler overrides)"
            )
        return better

    def _from_variable(self, name: str) -> Compiler | None:
        value = self._environ.get(name)
        if not value:
            return None
        origin = Origin.of_variable(name, self._hints.setter_of(name))
        compiler = compilers.identify(value, origin, self._environ)
        if compiler is None and not self._hints.modules_are_stale:
            message = f"{name}={value} is no program, so it is passed over"
            self._findings.append(Finding("unusable-variable", WARNING, message, Fix.unset(name)))
        return compiler and compiler._replace(chosen_by_user=True)

    def _on_path(self, *names: str) -> Compiler | None:
        found = (compilers.identify(n, Origin.of_search("PATH"), self._environ) for n in names)
        compiler = next(filter(None, found), None)
        if compiler is None:
            return None
        folder = os.path.dirname(compiler.command[0])
        for module in self._hints.modules:
            if folder in map(os.path.normpath, module.values.get("PATH", [])):
                # A gcc that some other module drags along is nobody's choice.
                is_choice = re.search(r"gcc|gnu|llvm|clang", module.name, re.I) is not None
                origin = Origin(Source.MODULE, module.name)
                return compiler._replace(origin=origin, chosen_by_user=is_choice)
        return compiler
