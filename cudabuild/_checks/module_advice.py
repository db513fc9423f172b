"""Turn "a component of such a version is needed" into module commands that can be pasted."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

from .._core.fix import Fix, ModuleCommand
from .._core.process import Environ
from .._core.versions import Version, parse_version
from .._host.module_catalog import Catalog
from .._host.module_parents import loaded_through
from .._host.modules import after_changes, loaded_names
from .._toolchain.model import Toolchain

Accept = Callable[[Version], bool]
_OTHER_NAMES = {"gcc": ("gcc", "gnu", "gcc-native", "gcccore"), "python": ("python", "cray-python")}
_FOR_CUDA = re.compile(r"cuda[-_./]?(\d+(?:\.\d+)?)|[-_]cu(\d\d)|-(\d\d)\.x", re.IGNORECASE)
_ROUTES_AT_ONCE = 6  # Lmod searches all modules for each
_MOST_TRIALS = 6


class _Candidate(NamedTuple):
    """Of two, the greater is the better."""

    is_best: bool
    is_whole: bool  # not EasyBuild's GCCcore or CUDAcore, which are there for others to load
    version: Version
    name: str


class ModuleAdvisor:
    """Module names only suggest versions; the files are believed once a module is loaded."""

    def __init__(
        self,
        toolchain: Toolchain,
        environ: Environ,
        modules_are_stale: bool,
        skip: Iterable[str],
        catalog: Catalog | None,
    ) -> None:
        """Without a catalog, it proposes nothing."""
        self._catalog = catalog
        self._environ = environ
        self._kinds = toolchain.kinds
        self._cuda = toolchain.cuda.version if toolchain.cuda else ()
        self._loaded = [] if modules_are_stale else loaded_names(environ)
        self._skip = {*skip, *self._loaded}

    def propose(self, what: str, accept: Accept | None, best: Version = ()) -> Fix | None:
        """The module commands that load the best module for `what`, which comes last."""
        catalog, environ = self._catalog, self._environ
        if catalog is None:
            return None
        before: list[str] = []
        at_hand = self._candidates(what, catalog.available(environ), accept, best)
        if at_hand and (at_hand[0].is_best or not best):
            name = at_hand[0].name
        else:
            hidden = self._candidates(what, catalog.in_hierarchy(environ), accept, best)
            hidden = [one for one in hidden if not at_hand or one.is_best]
            fallback = at_hand[0].name if at_hand else ""
            name, before = self._nearest(what, hidden, catalog) or (fallback, [])
        if not name:
            return None
        if not before:
            demanded = catalog.prerequisites(name, environ)
            before = [module for module in demanded if not self._is_loaded(module)]
        steps = [self._load(module, catalog) for module in (*before, name)]
        return Fix(tuple(map(ModuleCommand, dict.fromkeys(steps))))

    def if_unanswered(self, what: str) -> Fix | None:
        """Advice in place of an installer's, for when we cannot say that no module has it."""
        if self._catalog is None or not self._catalog.fault:
            return None
        verb = "spider" if "spider" in self._catalog.fault else "avail"
        return Fix.advice(
            f"look for a module with `module {verb} {what}`, and load it ({self._catalog.fault})"
        )

    def _candidates(
        self, what: str, names: Iterable[str], accept: Accept | None, best: Version
    ) -> list[_Candidate]:
        """Give the modules whose names fit, the best first."""
        found = []
        for name in names:
            version = self._version(what, name)
            if version is None or name in self._skip or (accept and not accept(version)):
                continue
            if what == "cuda" or self._is_for_our_cuda(name):
                is_best = bool(best) and version[: len(best)] == best
                is_whole = "core/" not in name.lower() or self._was_users_choice(_family(name))
                found.append(_Candidate(is_best, is_whole, version, name))
        return sorted(found, reverse=True)

    def _was_users_choice(self, family: str) -> bool:
        alike = [name for name in self._loaded if _family(name) == family]
        return any(not loaded_through(name, self._environ) for name in alike)

    def _nearest(
        self, what: str, hidden: list[_Candidate], catalog: Catalog
    ) -> tuple[str, list[str]] | None:
        """Give one of the hierarchy's modules, and the fewest that must be loaded before it."""
        for start in range(0, len(hidden), _ROUTES_AT_ONCE):
            some = hidden[start : start + _ROUTES_AT_ONCE]
            routes, ranked = catalog.routes([one.name for one in some], self._environ), []
            for one in some:
                for route in routes.get(one.name, ()):
                    if what == "cuda" or all(map(self._is_for_our_cuda, route)):
                        missing = [name for name in route if name not in self._loaded]
                        ranked.append((one.is_best, -len(missing), one, missing))
            if ranked:
                *_, chosen, missing = max(ranked)
                return chosen.name, missing
        return None

    def _is_loaded(self, name: str) -> bool:
        return any(f"{module}/".startswith(f"{name}/") for module in self._loaded)

    def _load(self, name: str, catalog: Catalog) -> tuple[str, ...]:
        """Swap what the user loaded: with GCCcore alone swapped, GCC would be left broken."""
        rivals = [old for old in self._loaded if _family(old) == _family(name) != ""]
        rivals += [old for old in self._loaded if self._do_the_same(old, name)]
        if not rivals:
            return ("load", name)
        for old in loaded_through(rivals[0], self._environ):
            if _family(old) == _family(name):
                return ("swap", old, name)
            if other := self._version_that_brings(name, old, catalog):
                return ("swap", old, other)
            if self._do_the_same(old, name):
                return ("swap", old, name)
        return ("swap", rivals[0], name)

    def _do_the_same(self, *names: str) -> bool:
        """Whether all are toolkits, or all gccs. fftw/gcc/3.3 is none."""
        if all(self._version("cuda", name) is not None for name in names):
            return True
        return all(name.count("/") == 1 and self._version("gcc", name) for name in names)

    def _version_that_brings(self, name: str, old: str, catalog: Catalog) -> str | None:
        """Try other versions of the module `old`, since only a load shows what a module loads."""
        environ = self._environ
        others = [m for m in catalog.available(environ) if _family(m) == _family(old) and m != old]
        twin = f"{_family(old)}/{_release(name)}"
        if twin in others and self._do_the_same(old, name):
            return twin  # GCC/12.3.0 loads GCCcore/12.3.0
        others.sort(key=lambda m: (_release(m) == _release(name), parse_version(_release(m))))
        for other in others[::-1][:_MOST_TRIALS] if _family(old) else ():
            after = after_changes([("swap", old, other)], environ) or {}
            # Another version of PyTorch's module would be another build, not a fix for this one.
            if name in loaded_names(after) and after.get("PYTHONPATH") == environ.get("PYTHONPATH"):
                return other
        return None

    def _is_for_our_cuda(self, name: str) -> bool:
        stated = _FOR_CUDA.search(name)
        if not stated or not self._cuda:
            return True
        return parse_version("".join(stated.groups("")))[:1] == self._cuda[:1]

    def _version(self, what: str, module: str) -> Version | None:
        """The version in a module's name, if that is a module for `what`."""
        kind = self._kinds.get(what)
        names = (kind.modules if kind else _OTHER_NAMES.get(what)) or (what,)
        pattern = (
            rf"(?:^|/)(?:{'|'.join(map(re.escape, names))})([\d.]*)(?:-cuda[\d.]*)?(?:/|$)(.*)"
        )
        match = re.search(pattern, module, re.IGNORECASE)
        if not match:
            return None
        rest = match[2].removeprefix("toolkit/")
        # cuda/11.1/cudnn/8.1 and cuda11.6/blas/11.6.0 are not the toolkit.
        return (
            None
            if "/" in rest
            else parse_version(rest.partition("-")[0]) or parse_version(match[1])
        )


def _family(module: str) -> str:
    return module.rpartition("/")[0]


def _release(module: str) -> str:
    return module.rpartition("/")[2].lstrip(".")  # a dot hides a module
