"""A source package that the installer has met, and whether it may be built."""

from __future__ import annotations

import threading
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from .._core.errors import UserError
from .._core.files import Table
from .._core.finding import Finding
from .._core.process import Environ
from .._frontends.request import Request
from .build_environment import BuildEnvironment
from .recipes import Recipe
from .source import Source
from .spec import BuildInputs, BuildSpec
from .subjects import Subject
from .wheel_reuse import WheelReuse


class PackageBlocked(UserError):
    """A package that the installer has met cannot be built with this plan."""

    def __init__(self, subject: Subject, findings: list[Finding]) -> None:
        super().__init__(f"{subject.name} cannot be built yet", "see the findings", 1)
        self.subject = subject
        self.findings = findings


class Gate(Protocol):
    """The driver's say in whether a package may be built."""

    def check(self, subject: Subject) -> list[Finding]:
        """Give the findings for a package whose source has arrived. Raises PackageBlocked."""

    def provide_libraries(self, recipe: Recipe) -> Iterable[Finding]: ...


@dataclass(eq=False)
class Package:
    """One source package, as far as its build has come."""

    subject: Subject
    source: Source
    spec: BuildSpec
    reuse: WheelReuse
    overlay: Path  # for its build requirements
    inputs: BuildInputs  # with what the installer has added for it
    tree: Table | None  # its commit, as `provenance` tells it
    environ: Environ  # of its back end's process, without the hook
    has_installers_isolation: bool
    environment: BuildEnvironment | None = None  # if we supply its build requirements
    prepared: dict[str, str] | None = None  # the variables of its build, once that has begun
    expected: list[Table] = field(default_factory=list)  # the files of its optional parts
    wheel: Path | None = None  # once it is built, or taken from the cache
    lock: threading.Lock = field(default_factory=threading.Lock)

    @property
    def request(self) -> Request:
        return self.inputs.request

    @property
    def requirements(self) -> list[str]:
        return self.environment.requirements if self.environment else []
