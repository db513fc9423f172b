"""Turn "a component of such a version is needed" into module commands that can be pasted."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterable

from .._core.fix import Fix, ModuleCommand
from .._core.process import Environ
from .._core.versions import Version, parse_version
from .._host import module_catalog as catalog
from .._host.module_catalog import Offer
from .._host.modules import loaded_names
from .._toolchain.model import Toolchain

Accept = Callable[[Version], bool]
_OTHER_NAMES = {"gcc": ("gcc", "gnu", "gcc-native", "gcccore"), "python": ("python", "cray-python")}
_FOR_CUDA = re.compile(r"cuda[-_./]?(\d+(?:\.\d+)?)|[-_]cu(\d\d)|-(\d\d)\.x", re.IGNORECASE)


class ModuleAdvisor:
    """Module names only suggest versions; the files are believed once a module is loaded."""

    def __init__(
        self,
        toolchain: Toolchain,
        environ: Environ,
        modules_are_stale: bool,
        skip: Iterable[str],
        may_list: bool,
    ) -> None:
        self._may_list = may_list
        self._environ = environ
        self._kinds = toolchain.kinds
        self._cuda = toolchain.cuda.version if toolchain.cuda else ()
        self._loaded = [] if modules_are_stale else loaded_names(environ)
        self._skip = {*skip, *self._loaded}

    @functools.cached_property
    def _offers(self) -> list[Offer]:
        return catalog.offers(self._environ) if self._may_list else []

    def propose(self, what: str, accept: Accept | None, best: Version = ()) -> Fix | None:
        """The module commands that load the best module for `what`, which comes last."""
        ranked = []
        for offer in self._offers:
            version = self._version(what, offer.name)
            if version is None or offer.name in self._skip or (accept and not accept(version)):
                continue
            for route in offer.routes:
                if what == "cuda" or all(map(self._is_for_our_cuda, (offer.name, *route))):
                    missing = [name for name in route if name not in self._loaded]
                    is_best = bool(best) and version[: len(best)] == best
                    ranked.append(((is_best, -len(missing), version), offer.name, missing))
        if not ranked:
            return None
        _, name, missing = max(ranked)
        demanded = catalog.prerequisites(name, self._environ)
        missing += [module for module in demanded if not self._is_loaded(module)]
        steps = [self._load(module, what if module == name else "") for module in (*missing, name)]
        return Fix(tuple(map(ModuleCommand, dict.fromkeys(steps))))

    def _is_loaded(self, name: str) -> bool:
        return any(f"{module}/".startswith(f"{name}/") for module in self._loaded)

    def _load(self, name: str, what: str) -> tuple[str, ...]:
        for old in self._loaded:
            same_family = old.rpartition("/")[0] == name.rpartition("/")[0] != ""
            if same_family or (what == "cuda" and self._version(what, old) is not None):
                return ("swap", old, name)
        return ("load", name)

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
