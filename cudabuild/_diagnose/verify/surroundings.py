"""What a binary is verified against."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from ..._core.process import Environ
from ..._frontends.reinstall import Reinstaller
from ..._host.binaries import TargetBinaries
from ..._host.installed import Distribution
from ..._package.recipes import Recipes
from ..._toolchain.model import Toolchain


@dataclass(frozen=True)
class Surroundings:
    binaries: TargetBinaries
    toolchain: Toolchain
    recipes: Recipes
    environ: Environ
    state_folder: Path

    @property
    def reinstaller(self) -> Reinstaller:
        target = self.binaries.target
        has_pip = target is None or "pip" in self.binaries.distributions
        return Reinstaller(
            target.executable if target else Path("python"), has_pip, self._public_source
        )

    def _public_source(self, package: Distribution) -> str | None:
        recipe = self.recipes.named(package.name, package.version)
        if recipe and (recipe.source or self.recipes.is_shipped(package.name)):
            return recipe.source
        return None
