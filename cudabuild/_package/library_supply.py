"""Give installed packages the NVIDIA libraries that they need in order to import.

A newer wheel is unpacked beside the one that torch pins, not over it, and is loaded first. So no
later install takes it away, no module's copy wins, and a read-only torch is no obstacle.
"""

from __future__ import annotations

import logging
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from .._core.errors import UserError
from .._core.finding import ERROR, Finding
from .._core.fix import Fix
from .._core.versions import parse_version
from .._host import preloads
from .._host.binaries import TargetBinaries, uses_torch
from .._host.elf import Reference, SharedLibrary
from .._host.installed import Distribution, list_distributions
from .._host.preloads import Preload
from .._toolchain.model import Toolchain
from .nvidia_libraries import (
    Shortfall,
    find_shortfalls,
    kind_of,
    newer_requirements,
    nvidia_users,
    version_of,
    wheel_name,
)
from .prebuilt_parts import prebuilt_part_names
from .recipes import Recipe, Recipes

_log = logging.getLogger(__name__)

# Unpacks the wheel for a requirement into a folder, without its dependencies. Raises UserError.
Fetch = Callable[[Path, str], None]


class Copy(NamedTuple):
    """One wheel's copy of a library."""

    wheel: Distribution
    file: Path


@dataclass
class LibrarySupply:
    site: Path
    binaries: TargetBinaries
    toolchain: Toolchain
    fetch: Fetch | None  # None where the user has refused
    say: Callable[[str], None]
    failures: list[str] = field(default_factory=list)  # why a newer wheel could not be had
    _tried: set[str] = field(default_factory=set)

    def declared_shortfalls(self, recipe: Recipe) -> Iterator[Shortfall]:
        """Yield what a recipe says that torch's libraries lack, before the package is there."""
        for soname, symbol in recipe.library_symbols.items():
            provider = self.binaries.process(with_torch=True, importing=None).by_name.get(soname)
            kind = kind_of(soname, self.toolchain.kinds)
            if kind and provider and not provider.defines(Reference(symbol)):
                yield Shortfall(kind, soname, provider, (Reference(symbol),))

    def provide_declared(self, recipe: Recipe) -> Iterator[Finding]:
        for shortfall in self.declared_shortfalls(recipe):
            if self.find_or_fetch(shortfall, recipe.name) is None:
                yield self._would_not_import(recipe.name, shortfall)

    def foresee_declared(self, recipe: Recipe) -> Iterator[Finding]:
        """Tell what `provide_declared` would do, and fetch nothing."""
        for shortfall in self.declared_shortfalls(recipe):
            if self._find_copy(shortfall):
                continue
            requirements = self.requirements_for(shortfall)
            if self.fetch and requirements:
                self.say(
                    f"{recipe.name} needs {_describe(shortfall)}: the install will get "
                    f"{' or '.join(requirements)}, and stop if no index has it"
                )
            else:
                yield self._would_not_import(recipe.name, shortfall)

    def _would_not_import(self, package: str, shortfall: Shortfall) -> Finding:
        message = f"{package} would not import: it needs {_describe(shortfall)}"
        return Finding("library-too-old", ERROR, message, self.advice())

    def _find_copy(self, shortfall: Shortfall) -> Copy | None:
        copies = [Copy(*copy) for copy in self.binaries.copies_of(shortfall.soname)]
        copies += self._added_copies(shortfall.soname)
        return next((copy for copy in copies if self._suffices(copy, shortfall)), None)

    def find_or_fetch(self, shortfall: Shortfall, package: str) -> Copy | None:
        """Give a copy of the library that has what is needed; None if there is none."""
        if copy := self._find_copy(shortfall):
            return copy
        for requirement in self.requirements_for(shortfall) if self.fetch else ():
            if requirement not in self._tried:
                self._tried.add(requirement)
                self.say(
                    f"{package} needs {_describe(shortfall)}: getting {requirement} "
                    "(--no-add-libraries refuses)"
                )
                if fetched := self._fetch_copy(requirement, shortfall):
                    return fetched
        return None

    def with_own_advice(self, finding: Finding) -> Finding:
        """Installing again is no fix where that has just got no library that is new enough."""
        has_given_up = self.fetch is None or self.failures
        is_ours = finding.code == "library-too-old" and has_given_up
        return finding._replace(fix=self.advice()) if is_ours else finding

    def advice(self) -> Fix:
        """Give the fix for a shortfall that no wheel has mended."""
        if self.fetch is None:
            return Fix.again(settings={"add_libraries": True})
        reason = " ".join("; ".join(self.failures[-1:] or ["no wheel has it"]).split())
        return Fix.advice(f"take an older release of the package, or a newer torch ({reason})")

    def requirements_for(self, shortfall: Shortfall) -> list[str]:
        copies = self.binaries.copies_of(shortfall.soname)
        owner = copies[0][0] if copies else None
        torch, cuda = self.binaries.torch, self.toolchain.cuda
        cuda_version = (torch.cuda if torch else ()) or (cuda.version if cuda else (0,))
        wheel = wheel_name(shortfall.kind, cuda_version[0])
        if owner and owner.name in shortfall.kind.wheels:
            wheel = owner.name
        else:
            owner = None
        present = version_of(shortfall.provider, owner)
        return newer_requirements(wheel, present) if wheel and present else []

    def _added_copies(self, soname: str) -> list[Copy]:
        """Give the copies that we unpacked before, newest first."""
        folders = preloads.folder_in(self.site).glob("[!.]*")
        copies = [copy for folder in folders for copy in _copies_in(folder, soname)]
        return sorted(copies, key=lambda copy: parse_version(copy.wheel.version), reverse=True)

    def _suffices(self, copy: Copy, shortfall: Shortfall) -> bool:
        family = self._family(copy)
        return all(
            any(library.defines(reference) for library in family)
            for reference in shortfall.references
        )

    def _family(self, copy: Copy) -> list[SharedLibrary]:
        """Give the libraries of the same component in the same wheel."""
        kind = kind_of(copy.file.name, self.toolchain.kinds)
        files = copy.wheel.shared_library_files
        return self.binaries.read_all(
            f for f in files if kind_of(f.name, self.toolchain.kinds) == kind
        )

    def _fetch_copy(self, requirement: str, shortfall: Shortfall) -> Copy | None:
        assert self.fetch is not None
        work = preloads.folder_in(self.site) / f".{os.urandom(4).hex()}"
        try:
            work.parent.mkdir(parents=True, exist_ok=True)
            self.fetch(work, requirement)
            for copy in _copies_in(work, shortfall.soname):
                if self._suffices(copy, shortfall):
                    final = work.with_name(f"{copy.wheel.name}-{copy.wheel.version}")
                    shutil.rmtree(final, ignore_errors=True)
                    work.rename(final)
                    return next(_copies_in(final, shortfall.soname))
            self.failures.append(f"{requirement} lacks it too")
        except UserError as error:
            self.failures.append(error.cause)
        except OSError as error:
            self.failures.append(f"cannot write to {work.parent}: {error.strerror}")
        finally:
            shutil.rmtree(work, ignore_errors=True)
            if work.parent.is_dir() and not any(work.parent.iterdir()):
                work.parent.rmdir()
        _log.debug("no usable library from %s: %s", requirement, self.failures[-1])
        return None

    def serve(self, names: Iterable[str], recipes: Recipes) -> None:
        """Set up the preloads for these packages, and bring the earlier ones up to date."""
        present = self.binaries.distributions
        parts = prebuilt_part_names(present, recipes)
        served = sorted((set(names) | preloads.packages_served(self.site)) & present.keys())
        replacements: list[tuple[Copy, Preload]] = []
        pins: list[Preload] = []
        for package in (present[name] for name in served):
            libraries = nvidia_users(package, self.binaries, self.toolchain.kinds, recipes)
            replacements += self._replacements(package, libraries, package.name in parts)
            if libraries and package.name in parts:
                pins += self._pins(package, libraries)
        # Of two copies of one library, the first listed is loaded: that must be the newer.
        replacements.sort(key=lambda pair: parse_version(pair[0].wheel.version), reverse=True)
        wanted = [*(preload for _, preload in replacements), *pins]
        if preloads.store(self.site, wanted):
            self._announce(replacements, pins)

    def _announce(self, replacements: list[tuple[Copy, Preload]], pins: list[Preload]) -> None:
        lines = [
            f"{copy.wheel.name} {copy.wheel.version} before {' and '.join(preload.before)}, "
            f"for {preload.package}"
            for copy, preload in replacements
        ]
        lines += [f"the NVIDIA libraries of {pin.package} before {pin.before[0]}" for pin in pins]
        starter = preloads.folder_in(self.site).with_suffix(".pth")
        self.say(f"this Python now loads {'; '.join(lines)} (through {starter})")

    def _replacements(
        self, package: Distribution, libraries: Sequence[SharedLibrary], is_part: bool
    ) -> Iterator[tuple[Copy, Preload]]:
        torch = self.binaries.distributions.get("torch")
        meets_torch = self.binaries.torch is not None and (
            is_part or "torch" in package.required_names or any(map(uses_torch, libraries))
        )
        seen: set[Path] = set()
        for with_torch in (True, False) if meets_torch else (False,):
            for library in libraries:
                if uses_torch(library) and not with_torch:
                    continue
                loaded = self.binaries.load(library, with_torch, importing=None)
                for shortfall in find_shortfalls(
                    loaded.missing_symbols(), loaded, self.toolchain.kinds
                ):
                    copy = self.find_or_fetch(shortfall, package.name)
                    if copy is None or copy.file in seen:
                        continue
                    seen.add(copy.file)
                    rivals = [owner for owner, _ in self.binaries.copies_of(shortfall.soname)]
                    depends_on = [package, *rivals]
                    before = package.top_level_modules
                    if with_torch:
                        before = ["torch", *before]
                    if with_torch and torch:
                        depends_on.append(torch)
                    family = self._family(copy)
                    used = [one for one in family if one.path.name in loaded.process.by_name]
                    infos = tuple(distribution.info for distribution in depends_on)
                    files = _dependencies_first(used, family)
                    yield copy, Preload(package.name, tuple(before), files, infos)

    def _pins(self, package: Distribution, libraries: Sequence[SharedLibrary]) -> list[Preload]:
        """A prebuilt part has no run paths, so it gets whatever is loaded, or nothing."""
        needed = [
            name for one in libraries for name in one.needed if kind_of(name, self.toolchain.kinds)
        ]
        found = self.binaries.read_all(filter(None, map(self._best_file, dict.fromkeys(needed))))
        if not found or not package.top_level_modules:
            return []
        files = _dependencies_first(found, found)
        return [Preload(package.name, tuple(package.top_level_modules), files, (package.info,))]

    def _best_file(self, soname: str) -> Path | None:
        """Give the wheel's copy, which torch uses too; else the toolchain's."""
        for _, file in self.binaries.copies_of(soname):
            return file
        kind = kind_of(soname, self.toolchain.kinds)
        component = self.toolchain.components.get(kind.name) if kind else None
        return component.lib / soname if component and component.lib else None


def _describe(shortfall: Shortfall) -> str:
    return f"{shortfall.references[0].name}, which {shortfall.provider.path} lacks"


def _copies_in(folder: Path, soname: str) -> Iterator[Copy]:
    for wheel in list_distributions([folder]).values():
        files = wheel.shared_library_files
        yield from (Copy(wheel, file) for file in files if file.name == soname and file.exists())


def _dependencies_first(
    wanted: Sequence[SharedLibrary], available: Sequence[SharedLibrary]
) -> tuple[Path, ...]:
    """Order libraries so that none leaves the search for another one to LD_LIBRARY_PATH."""
    by_name = {library.path.name: library for library in available}
    ordered: list[Path] = []
    visited: set[Path] = set()

    def visit(library: SharedLibrary) -> None:
        if library.path not in visited:
            visited.add(library.path)
            for soname in filter(by_name.__contains__, library.needed):
                visit(by_name[soname])
            ordered.append(library.path)

    for library in wanted:
        visit(library)
    return tuple(ordered)
