"""What a binary is verified against."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from ..._frontends.reinstall import Reinstaller
from ..._host.binaries import TargetBinaries
from ..._model import Environ, Toolchain
from ..._package.nvidia_libraries import Kinds
from ..._recipes import Recipes


@dataclass(frozen=True)
class Surroundings:
    binaries: TargetBinaries
    toolchain: Toolchain
    kinds: Kinds
    recipes: Recipes
    environ: Environ
    state_folder: Path

    @property
    def reinstaller(self) -> Reinstaller:
        target = self.binaries.target
        has_pip = target is None or "pip" in self.binaries.distributions
        return Reinstaller(target.python if target else Path("python"), has_pip, self.recipes)
