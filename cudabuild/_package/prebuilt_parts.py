"""The ready-made binaries that a recipe says a package loads from another distribution."""

from __future__ import annotations

from collections.abc import Mapping
from fnmatch import fnmatchcase

from .._host.installed import Distribution
from .recipes import Recipes


def prebuilt_parts(
    package: Distribution, present: Mapping[str, Distribution], recipes: Recipes
) -> list[Distribution]:
    recipe = recipes.named(package.name, package.version)
    patterns = recipe.loads if recipe else ()
    return [
        part
        for part in (present.values() if patterns else ())
        if any(fnmatchcase(part.name, pattern) for pattern in patterns)
    ]


def prebuilt_part_names(present: Mapping[str, Distribution], recipes: Recipes) -> set[str]:
    return {
        part.name
        for package in present.values()
        for part in prebuilt_parts(package, present, recipes)
    }
