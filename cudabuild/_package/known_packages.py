"""The installed packages that `doctor` looks into: those we built, served or have a recipe for."""

from __future__ import annotations

from typing import NamedTuple

from .._host.binaries import TargetBinaries
from .._host.installed import Distribution
from .._host.preloads import packages_served
from .prebuilt_parts import prebuilt_parts
from .recipes import Recipes


class KnownPackage(NamedTuple):
    package: Distribution
    is_ours: bool  # we built it, or load libraries for it


def find_known_packages(binaries: TargetBinaries, recipes: Recipes) -> list[KnownPackage]:
    present = binaries.distributions
    sites = binaries.target.site_folders if binaries.target else ()
    served = {name for site in sites for name in packages_served(site)}
    known = []
    for package in present.values():
        is_ours = package.name in served or bool(package.stamp)
        if is_ours or prebuilt_parts(package, present, recipes):
            known.append(KnownPackage(package, is_ours))
    return known
