"""Which of NVIDIA's libraries a binary finds too old, and which wheel has a newer one."""

from __future__ import annotations

from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import NamedTuple

from .._core.versions import Version, parse_version
from .._host.binaries import TargetBinaries
from .._host.elf import Reference, SharedLibrary
from .._host.installed import Distribution
from .._host.loader import Loaded, MissingSymbol
from .._toolchain.kinds import ComponentKind, Kinds
from .._toolchain.layouts import version_in_file_name
from .recipes import Recipes

_FIRST_CUDA_WITH_PLAIN_WHEEL_NAMES = 13


class Shortfall(NamedTuple):
    """The copy of a library that gets loaded lacks symbols that a binary needs."""

    kind: ComponentKind
    soname: str
    provider: SharedLibrary
    references: tuple[Reference, ...]


def kind_of(soname: str, kinds: Kinds) -> ComponentKind | None:
    """Give the component that a library belongs to, if NVIDIA publishes it as a wheel."""
    for kind in kinds.values():
        is_listed = any(fnmatchcase(soname, pattern) for pattern in kind.libraries)
        if kind.wheels and is_listed and soname.startswith(f"lib{kind.library}"):
            return kind
    return None


def nvidia_users(
    package: Distribution, binaries: TargetBinaries, kinds: Kinds, recipes: Recipes
) -> list[SharedLibrary]:
    """Give a package's libraries that are linked against NVIDIA's."""
    if package.name == "torch" or any(package.name in kind.wheels for kind in kinds.values()):
        return []  # their pins make them fit each other
    optional = recipes.optional_libraries
    libraries = [one for one in binaries.libraries_of(package) if one.path.name not in optional]
    return [one for one in libraries if any(kind_of(soname, kinds) for soname in one.needed)]


def expected_soname(missing: MissingSymbol, kinds: Kinds) -> str:
    """Give the NVIDIA library that should have had a symbol; empty if it is not NVIDIA's."""
    reference = missing.reference
    if reference.soname:
        return reference.soname if kind_of(reference.soname, kinds) else ""
    fitting = [
        soname
        for soname in missing.user.needed
        if (kind := kind_of(soname, kinds)) and reference.name.startswith(kind.symbol_prefixes)
    ]
    # cublasLtMatmul is libcublasLt's, and cublasSgemm is libcublas's.
    exact = [name for name in fitting if f"lib{reference.name}".startswith(name.split(".")[0])]
    return max(exact, key=len) if exact else min(fitting, key=len, default="")


def find_shortfalls(
    missing: Iterable[MissingSymbol], loaded: Loaded, kinds: Kinds
) -> list[Shortfall]:
    by_soname: dict[str, list[Reference]] = {}
    for symbol in missing:
        by_soname.setdefault(expected_soname(symbol, kinds), []).append(symbol.reference)
    return [
        Shortfall(kind, soname, loaded.process.by_name[soname], tuple(references))
        for soname, references in by_soname.items()
        if (kind := kind_of(soname, kinds)) and soname in loaded.process.by_name
    ]


def wheel_name(kind: ComponentKind, cuda_major: int) -> str:
    """Give the wheel that has a component for this CUDA; empty if none is known."""
    for name in kind.wheels:
        if name.endswith(f"-cu{cuda_major}"):
            return name
    plain = [name for name in kind.wheels if not name[-1].isdigit()]
    return plain[0] if plain and cuda_major >= _FIRST_CUDA_WITH_PLAIN_WHEEL_NAMES else ""


def version_of(provider: SharedLibrary, owner: Distribution | None) -> Version:
    """Give the version of its wheel, or what its file's name says: at least the major one."""
    if owner:
        return parse_version(owner.version)
    return version_in_file_name(provider.path)


def newer_requirements(wheel: str, present: Version) -> list[str]:
    """Give what to try, in order: the smallest step up, then the newest with the same soname."""
    newest = f"{wheel}=={present[0]}.*"
    if len(present) < 2:
        return [newest]
    return [f"{wheel}=={present[0]}.{present[1] + 1}.*", newest]
