"""The checks on several installed packages at once."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from ..._core.finding import ERROR, Finding
from ..._core.requirements import canonical_name
from ..._host.installed import Distribution
from ..._package.known_packages import KnownPackage
from . import package as checks
from .surroundings import Surroundings


def check_with_parts(package: Distribution, surroundings: Surroundings) -> Iterator[Finding]:
    """Check a package, and the distributions named after it that hold its binaries."""
    present = surroundings.binaries.distributions
    yield from checks.check_installed(package, surroundings)
    for name in dict.fromkeys(canonical_name(one.name) for one in package.declared_requirements):
        is_part = name.startswith(f"{package.name}-") and name in present
        if is_part and present[name].is_built_locally:
            yield from checks.check_installed(present[name], surroundings)
    yield from checks.check_prebuilt_parts(package, surroundings)


def check_environment(surroundings: Surroundings) -> Iterator[Finding]:
    """Check all that is installed. The stale packages share one command that rebuilds them."""
    stale = []
    for package in surroundings.binaries.distributions.values():
        if checks.is_for_other_torch(package, surroundings):
            stale.append(package)
        elif package.name != "torch" and (package.stamp or package.is_built_locally):
            yield from checks.check_installed(package, surroundings)
        else:
            yield from checks.check_nvidia_libraries(package, surroundings)
        yield from checks.check_prebuilt_parts(package, surroundings)
    if stale:
        names = ", ".join(package.name for package in stale)
        message = f"built for another torch than the installed one: {names}"
        yield Finding("built-for-other-torch", ERROR, message, surroundings.reinstaller.fix(stale))


def check_known_packages(
    known: Iterable[KnownPackage], surroundings: Surroundings
) -> Iterator[Finding]:
    """Check only NVIDIA's libraries, which is quick."""
    for package, is_ours in known:
        yield from checks.check_prebuilt_parts(package, surroundings)
        if is_ours:
            yield from checks.check_nvidia_libraries(package, surroundings)
