"""The whole plan."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

from .._check.scope import Scope
from .._runtime.protocol import ShimSettings
from .._runtime.rewrite.inputs import SETTINGS_VARIABLE
from .._survey import undo
from .._survey.command import INSTALLERS
from . import jobs, package, shim_settings, steps, variables, view
from .jobs import Jobs
from .steps import Action, Step
from .variables import Variable
from .view import View


@dataclass(frozen=True)
class Plan:
    scope: Scope
    view: View
    jobs: Jobs
    variables: dict[str, Variable]  # for the whole command
    package_variables: dict[str, Variable]  # of the packages known so far
    shim: ShimSettings
    steps: tuple[Step, ...]
    notes: tuple[str, ...]

    def exports(
        self, with_packages: bool = True, shim: ShimSettings | None = None
    ) -> dict[str, str]:
        """Return every variable that we set. `shim` stands in for the plan's own settings."""
        chosen = self.variables | (self.package_variables if with_packages else {})
        values = {name: variable.value for name, variable in chosen.items()}
        prepended = {name: list(v.prepended) for name, v in chosen.items() if v.prepended}
        values[undo.VARIABLE] = undo.record(self.scope.situation.environ, values, prepended)
        values[SETTINGS_VARIABLE] = (shim or self.shim).serialise()
        return values

    def environment(self, shim: ShimSettings | None = None) -> dict[str, str]:
        """Return the command's environment. An installer's packages get more, from the hook."""
        situation = self.scope.situation
        is_installer = situation.command.kind in INSTALLERS
        return {**situation.environ, **self.exports(not is_installer, shim)}


def make_plan(scope: Scope, done: Collection[Action] = ()) -> Plan:
    situation, toolchain, subjects = scope.situation, scope.toolchain, scope.subjects
    notes = [*situation.storage.notes, *toolchain.notes]
    toolkit_view = view.describe(situation, toolchain)
    counts = jobs.choose(situation, subjects)
    chosen = variables.for_toolchain(situation, toolchain, toolkit_view, counts)
    for name in sorted(chosen.keys() & {"CFLAGS", "CXXFLAGS"}):
        notes.append(f"{name} is now `{chosen[name].value}`: {chosen[name].reason}")
    for_packages: dict[str, Variable] = {}
    for subject in subjects:
        for_packages |= package.variables(subject, situation, toolchain, toolkit_view, False)
    planned = steps.plan_steps(scope, toolkit_view, done, notes)
    shim = shim_settings.for_build(situation, toolchain, subjects, counts)
    return Plan(
        scope, toolkit_view, counts, chosen, for_packages, shim, tuple(planned), tuple(notes)
    )
