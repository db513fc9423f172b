"""The one protocol behind which every kind of command stands."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from enum import Enum
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, NamedTuple, Protocol

from .._core.process import Environ
from .._host.python import TargetPython, python_of_program
from .._host.torch import Torch
from .isolation import Extension, Isolation, IsolationFailure
from .request import Request

if TYPE_CHECKING:
    from .._host.installed import Distribution
    from .installer import Installer
    from .installer_cache import CacheView, Judge
    from .prefetch import Prefetcher


class Action(Enum):
    ENVIRONMENT = "environment"
    TORCH = "torch"
    TOOLKIT = "toolkit"
    BUILD = "build"
    LAUNCH = "launch"  # become the command: no log, no pipes


class Step(NamedTuple):
    action: Action
    text: str
    argv: tuple[str, ...] = ()
    files: Mapping[str, str] = MappingProxyType({})  # words of argv that stand for a file's text


class CommandFacts(NamedTuple):
    """What a front end is told, to write its commands."""

    environ: Environ
    python: TargetPython | None
    torch: Torch | None
    has_new_torch: bool = False  # this build has just installed it
    extras: Mapping[str, str] = MappingProxyType({})  # by package, the extra that makes it usable
    component_roots: Mapping[str, Path] = MappingProxyType({})  # by configure's name for each
    make_variables: Mapping[str, str] = MappingProxyType({})


class TorchResolution(NamedTuple):
    """The torch that a request resolves to, and the command that installs it alone."""

    version: str  # empty if only the installer knows which of several it will take
    requirements: Sequence[str]  # those that may tell its CUDA
    install: Sequence[str]
    cwd: Path | None = None


class Runner(Protocol):
    """Runs a front end's own commands inside the build, with the hook in place."""

    folder: Path  # private, and removed after the build

    def environment(self) -> dict[str, str]: ...

    def capture(
        self, argv: Sequence[str], env: Environ, cwd: Path | None = None
    ) -> tuple[int, str]: ...

    def expect(self, trees: Sequence[Path]) -> None:
        """Note source trees that the command is going to build."""

    def scout(self, argv: Sequence[str], env: Environ, cwd: Path) -> None:
        """Run an install only to see its sources: each gives an empty wheel, for no cache."""

    def has_ordinary_build(self, name: str) -> bool:
        """Tell whether the installer's cache shows this package of an index to be ordinary."""


class Frontend(Protocol):
    """One wrapped command, parsed. The defaults suit a command that installs nothing."""

    argv: tuple[str, ...]
    request: Request
    notes: tuple[str, ...] = ()  # what was changed in argv
    implied_variables: Mapping[str, str] = MappingProxyType({})  # for options that were taken out
    needs_network: bool = False
    can_prefetch: bool = False
    lines_for_job: tuple[str, ...] = ()  # once it has built an extension
    adapts_in_process: bool = False  # the hook runs in the installer itself
    error_start: re.Pattern[bytes] | None = None  # of a failure that other isolation may mend

    def steps(self, facts: CommandFacts, notes: list[str]) -> list[Step]:
        """Give the commands to run, and add a note for each change to the user's."""

    def find_python(self, environ: Environ) -> Path | None:
        """Give the Python that the command installs into, or runs."""
        return python_of_program(self.argv[0] if self.argv else "", environ)

    def installer(self, facts: CommandFacts) -> Installer:
        """Give what installs build requirements and toolkits as this command would."""
        from .installer import Pip

        return Pip(facts.python, facts.torch, facts.environ)

    def other_sites(self, python: TargetPython) -> list[Path]:
        """Give the folders outside the Python's own into which the command has installed."""
        return []

    def may_change_torch(self, torch: Torch | None) -> bool:
        return False

    def resolve_torch(self, facts: CommandFacts, runner: Runner) -> TorchResolution | None:
        """Give None if the request needs no new torch, or does not resolve."""
        return None

    def rebuild_command(
        self,
        package: Distribution,
        source: Sequence[str] | None,
        facts: CommandFacts,
        uses_torch: bool = True,
    ) -> Step | None:
        """Give the step that builds an installed package again. `source`: where it came from."""
        return None

    def choose_isolation(self, extensions: Sequence[Extension]) -> Isolation:
        """Give the isolation to start with, for the GPU packages that are known."""
        return Isolation()

    def with_isolation(self, argv: Sequence[str], isolation: Isolation, folder: Path) -> list[str]:
        """Give a step's command with the switches for that. `folder` is for files of its own."""
        return list(argv)

    def read_isolation_failure(self, errors: str) -> IsolationFailure | None:
        """Give None unless the command failed to make a package's isolated environment."""
        return None

    def cache_view(self, facts: CommandFacts, judge: Judge) -> CacheView | None:
        """Give a view of the installer's cache, if GPU wheels can be hidden in no other way."""
        return None

    def with_cache_in(self, folder: Path, environ: Environ) -> tuple[list[str], dict[str, str]]:
        """Give the command and the variables to prefetch with, if it fetches into a cache."""
        return list(self.argv), {}

    def prefetcher(self, facts: CommandFacts, runner: Runner, folder: Path) -> Prefetcher:
        """Give what fetches the request for a job with no network. Only if `can_prefetch`."""
        raise TypeError(f"nothing can be fetched for {self.argv[0]}")
