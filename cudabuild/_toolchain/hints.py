"""Places where components may be, best first, each with its origin."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from .._core.config import Config
from .._core.locks import lock_on
from .._core.origin import Origin, Source
from .._core.process import Environ, path_entries
from .._core.versions import parse_version
from .._host.modules import Module
from .._host.python import TargetPython
from .._host.torch import Torch
from .kinds import ComponentKind
from .layouts import Listings
from .model import Rank

_SEARCH_VARIABLES = (
    *"CPATH CPLUS_INCLUDE_PATH C_INCLUDE_PATH LIBRARY_PATH LD_LIBRARY_PATH".split(),
    "CMAKE_PREFIX_PATH",
)
_PLACE_WORDS = "HOME|PATH|ROOT|DIR|BASE|PREFIX|INSTALL|TOOLKIT|INCLUDES?|INC|LIBRARY|LIB|BIN"


class Hint(NamedTuple):
    paths: tuple[str, ...]
    origin: Origin
    rank: Rank
    variable: str = ""  # set where the variable claims to name this very component


class Hints:
    def __init__(
        self,
        environ: Environ,
        config: Config,
        modules: Sequence[Module],
        modules_are_stale: bool,
        target: TargetPython | None,
        torch: Torch | None,
    ) -> None:
        self.environ = environ
        self.modules = modules
        self.modules_are_stale = modules_are_stale  # a container has inherited them from its host
        self.listings = Listings()
        self._config = config
        self._modules = modules[::-1]  # the last one loaded wins
        self._path_variables = {
            name.upper(): name for name, value in sorted(environ.items()) if "/" in value
        }
        self._general = list(self._for_every_component(target, torch))

    def for_component(self, kind: ComponentKind) -> list[Hint]:
        hints = [*self._from_settings(kind), *self._from_variables(kind), *self._general]
        return sorted(hints, key=lambda hint: hint.rank)

    def setter_of(self, variable: str) -> str | None:
        """The loaded module that gave a variable its present value."""
        value = self.environ.get(variable, "")
        for module in self._modules:
            given = module.values.get(variable, [])
            if value in given or value.partition(":")[0] in given:
                return module.name
        return None

    def _from_settings(self, kind: ComponentKind) -> Iterator[Hint]:
        root = self._config.settings.root.get(kind.name)
        if root:  # what a site states for everyone yields to what one user loads
            key = f"root.{kind.name}"
            origin = self._config.origins[key]
            yields = origin.source is Source.SITE_FILE and not lock_on(key, self._config.locks)
            yield Hint((root,), origin, Rank.SEARCH_PATH if yields else Rank.SETTING)

    def _from_variables(self, kind: ComponentKind) -> Iterator[Hint]:
        aliases = kind.aliases or (kind.name.upper(),)
        pattern = rf"(EBROOT|[A-Z]\w*_)?({'|'.join(aliases)})(_?({_PLACE_WORDS}))*"
        named = [
            name
            for upper, name in self._path_variables.items()
            if any(alias in upper for alias in aliases) and re.fullmatch(pattern, upper)
        ]
        first = (*kind.export_root, *self._config.settings.variables.get(kind.name, ()))
        together: list[Hint] = []
        for name in dict.fromkeys([*filter(self.environ.get, first), *named]):
            module = self.setter_of(name)
            origin = Origin.of_variable(name, module)
            paths = tuple(
                os.path.abspath(os.path.expanduser(p)) for p in path_entries(name, self.environ)
            )
            together.append(Hint(paths, origin, Rank.MODULE if module else Rank.VARIABLE, name))
        yield from together
        if len(together) > 1:  # a header folder and a library folder that lie apart
            paths = tuple(path for hint in together for path in hint.paths)
            yield Hint(paths, together[0].origin, max(hint.rank for hint in together))

    def _for_every_component(
        self, target: TargetPython | None, torch: Torch | None
    ) -> Iterator[Hint]:
        environ = self.environ
        for module in self._modules:
            given = (
                path
                for name, values in module.values.items()
                if name not in ("MODULEPATH", "MANPATH", "PYTHONPATH")
                for path in values
                if path.startswith("/") and path in environ.get(name, "")
            )
            yield Hint(tuple(dict.fromkeys(given)), Origin(Source.MODULE, module.name), Rank.MODULE)
        for name in ("NVHPC_ROOT", *_SEARCH_VARIABLES):
            yield Hint(
                tuple(path_entries(name, environ)), Origin.of_variable(name), Rank.SEARCH_PATH
            )
        prefixes = [str(target.prefix), str(target.base_prefix)] if target else []
        conda = [prefix for prefix in prefixes if os.path.isdir(f"{prefix}/conda-meta")]
        conda += path_entries("CONDA_PREFIX", environ)
        yield Hint(tuple(conda), Origin.of_search("the conda environment"), Rank.TARGET)
        yield Hint(
            wheel_roots(target, torch),
            Origin.of_search("NVIDIA's wheels in the target"),
            Rank.TARGET,
        )
        on_path = [path for path in path_entries("PATH", environ) if path.startswith("/")]
        yield Hint(tuple(filter(_may_hold_toolkit, on_path)), Origin.of_search("PATH"), Rank.PATH)
        yield Hint(
            tuple(self._system_folders(on_path, torch)),
            Origin.of_search("a system folder"),
            Rank.SYSTEM,
        )

    def _system_folders(self, on_path: list[str], torch: Torch | None) -> Iterator[str]:
        for path in on_path:  # a toolkit in PREFIX/usr/local has its companions in PREFIX/usr
            if match := re.fullmatch(r"(.+/usr)/local/cuda[^/]*/bin/?", path):
                yield match[1]
        for pattern in self._config.settings.system_prefix:
            found = sorted(
                glob.glob(pattern), key=lambda p: parse_version(Path(p).name), reverse=True
            )
            wanted = torch.cuda[:1] if torch else ()
            yield from sorted(found, key=lambda path: parse_version(Path(path).name)[:1] != wanted)


def _may_hold_toolkit(folder: str) -> bool:
    """/usr/bin on PATH says nothing about /usr, unless nvcc is there."""
    is_everywhere = folder.rstrip("/") in ("/bin", "/sbin") or re.match(
        r"/usr(/local)?/s?bin", folder
    )
    return not is_everywhere or os.path.exists(f"{folder}/nvcc")


def wheel_roots(target: TargetPython | None, torch: Torch | None) -> tuple[str, ...]:
    sites = [torch.folder.parent] if torch else []
    roots: list[str] = []
    for site in dict.fromkeys([*sites, *(target.path if target else ())]):
        if os.path.isdir(site / "nvidia"):
            roots += [f"{site}/nvidia/{name}" for name in sorted(os.listdir(site / "nvidia"))]
        if os.path.isdir(site / "cusparselt"):
            roots.append(f"{site}/cusparselt")
    return tuple(roots)
