"""A toolchain, and its parts."""

from __future__ import annotations

from collections.abc import Mapping
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

from .._core.archs import Arch
from .._core.origin import Origin
from .._core.versions import Version
from .._host.compilers import Compiler
from .._host.python import TargetPython
from .._host.torch import Torch
from .kinds import Kinds


class Rank(IntEnum):
    """Where a candidate came from, best first."""

    SETTING = 0
    VARIABLE = 1
    MODULE = 2
    SEARCH_PATH = 3
    TARGET = 4
    PATH = 5
    SYSTEM = 6
    FETCHED = 7


class Component(NamedTuple):
    name: str
    root: Path
    version: Version
    origin: Origin
    rank: Rank
    include: Path
    lib: Path | None
    library: str = ""  # the main library's file name, which is its soname where one is there


class Nvcc(NamedTuple):
    program: Path  # the real one, behind any symlink or wrapper
    wrapper: Path | None  # a site's script that does more than hand over
    help: str
    architectures: tuple[int, ...]
    newest_gcc: int | None
    newest_clang: int | None


class Architectures(NamedTuple):
    archs: tuple[Arch, ...]
    origin: Origin
    known: bool  # these are the GPUs that it will run on, so code for others is of no use
    stated: bool = False
    found_gpus: tuple[Arch, ...] = ()  # `archs` has older code for those that nvcc does not know
    in_torchs_terms: tuple[Arch, ...] = ()  # `archs`, with the nearest for what torch would refuse
    is_users_torch_list: bool = False  # from TORCH_CUDA_ARCH_LIST, which we then leave as it is

    @property
    def gpus(self) -> tuple[Arch, ...]:
        """The GPUs that the result has to run on."""
        return self.found_gpus or self.archs

    @property
    def torch_list(self) -> tuple[Arch, ...]:
        """What TORCH_CUDA_ARCH_LIST is set to."""
        return self.archs if self.is_users_torch_list else self.in_torchs_terms or self.archs


class Toolchain(NamedTuple):
    kinds: Kinds
    components: Mapping[str, Component]
    nvcc: Nvcc | None
    cc: Compiler | None
    cxx: Compiler | None
    python: TargetPython | None
    torch: Torch | None
    torch_copies: Mapping[str, Component]  # the libraries that torch itself loads
    architectures: Architectures

    @property
    def cuda(self) -> Component | None:
        return self.components.get("cuda")

    @property
    def components_in_view(self) -> list[Component]:
        """What the system offers every build anyway is left where it is."""
        return [
            component
            for component in self.components.values()
            if not self.kinds[component.name].host
            or (component.rank < Rank.PATH and self.kinds[component.name].library)
        ]
