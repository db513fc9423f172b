"""What one build has learnt so far, which outlives each plan."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from .._core.finding import Finding
from .._frontends.protocol import Action, Step
from .._host.elf import SharedLibrary
from .._host.installed import Distribution, list_distributions
from .._package.met_package import Package
from .._package.subjects import Subject
from .plan import Plan, make_plan
from .products import Contents
from .session import Session
from .survey import Call, Survey, survey_and_check

if TYPE_CHECKING:
    from .._package.library_supply import LibrarySupply


class Build:
    def __init__(self, session: Session) -> None:
        self.session = session
        self.plan: Plan = session.plan
        self.call: Call = self.plan.survey.call
        self.findings: list[Finding] = []
        self.installed_before = self.installed_now()

        # These go into the next plan.
        self.done: set[Action] = set()
        self.discovered: list[Subject] = []
        self.must_compile: set[str] = set()  # their prebuilt wheels have failed

        # From the command.
        self.command_has_run = False
        self.command_started_ns = 0  # by the clock of the file system
        self.log_start = 0
        self.torch_planned_for: Distribution | None = None
        self.built: dict[str, Package] = {}
        self.downloaded: set[str] = set()
        self.passed_over: set[str] = set()  # files that were put out of date, and not rebuilt

        # From the stages after it.
        self.asked_for: set[str] | None = None
        self.supply: LibrarySupply | None = None
        self.rebuilds: dict[str, Step] | None = None
        self.verified: dict[str, Contents | None] = {}  # None for a package with no binary
        self.job_lines: list[str] = []

    @property
    def survey(self) -> Survey:
        return self.plan.survey

    def installed_now(self) -> dict[str, Distribution]:
        python = self.survey.toolchain.python
        return list_distributions(python.path) if python else {}

    def replan(self) -> None:
        survey = survey_and_check(self.call, self.discovered, Action.TORCH in self.done)
        self.call, self.plan = survey.call, make_plan(survey, self.done)

    def note_verified(self, name: str, libraries: Sequence[SharedLibrary]) -> None:
        self.verified[name] = Contents.of(libraries)

    def note_wheels(self) -> None:
        """Take over what the hook has seen built, before the session goes on to another plan."""
        hook = self.session.hook
        for package in hook.met.values():
            if package.wheel:
                self.built[package.subject.name] = package
            if package.wheel and hook.was_downloaded(package):
                self.downloaded.add(package.subject.name)
