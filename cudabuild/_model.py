"""What the stages hand to each other."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

from ._archs import Arch
from ._core.fix import Fix
from ._core.origin import Origin
from ._versions import Version

Environ = Mapping[str, str]

ERROR = "error"
WARNING = "warning"


class Finding(NamedTuple):
    code: str
    severity: str
    message: str
    fix: Fix | str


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


class Compiler(NamedTuple):
    command: tuple[str, ...]
    family: str  # gcc, clang, nvhpc, cray, intel or unknown
    version: Version
    origin: Origin
    chosen_by_user: bool = False


class Torch(NamedTuple):
    folder: Path
    version: str  # as torch.__version__ has it
    pin: str  # as pip knows it; empty if pip does not
    cuda: Version  # empty for a build without CUDA
    git_version: str
    standard: int
    least_gcc: int
    cxx11_abi: bool | None
    architectures: tuple[int, ...]
    is_official: bool  # a release that PyTorch built itself
    accepted_archs: tuple[Arch, ...]  # by its extension builder; empty if that could not be read
    generations: Mapping[str, str]  # its names for architectures, in lower case

    def accepts(self, arch: Arch) -> bool:
        return not self.accepted_archs or arch._replace(ptx=False) in self.accepted_archs

    @property
    def identity(self) -> str:
        return f"{self.version} cuda={self.cuda} abi={self.cxx11_abi} {self.git_version}"


class Target(NamedTuple):
    python: Path
    version: Version
    abi: str
    prefix: Path
    base_prefix: Path
    site: Path
    path: tuple[Path, ...]
    include: Path
    cflags: tuple[str, ...]
    link_command: str
    user_site: Path | None = None
    site_folders: tuple[Path, ...] = ()  # those whose .pth files it reads


class Architectures(NamedTuple):
    archs: tuple[Arch, ...]
    origin: str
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


@dataclass(frozen=True)
class Toolchain:
    components: Mapping[str, Component]
    nvcc: Nvcc | None
    cc: Compiler | None
    cxx: Compiler | None
    architectures: Architectures
    torch_copies: Mapping[str, Component]  # the libraries that torch itself loads
    notes: tuple[str, ...]
    findings: tuple[Finding, ...]

    @property
    def cuda(self) -> Component | None:
        return self.components.get("cuda")
