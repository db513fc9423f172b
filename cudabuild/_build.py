"""One build from its checks to its last word."""

from __future__ import annotations

import contextlib
import shlex
import sys
import time
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from . import _after_build, _conclusion, _report
from ._check.all import apply_overrides, errors
from ._check.libraries import will_fetch_toolkit
from ._diagnose.verify.package import is_for_other_torch
from ._launch import launch
from ._model import WARNING, Finding
from ._pipeline import Call, Checked, prepare
from ._plan import steps
from ._plan.plan import Plan, make_plan
from ._plan.runtime import job_lines
from ._plan.steps import Action, Step
from ._run import locks, process, toolkit_step, torch_step
from ._run.build_env import BuildEnvironment, hook_variables
from ._run.installer import library_supply
from ._run.packages import forced_rebuild
from ._run.session import Session
from ._survey.command import INSTALLERS, Kind
from ._survey.installed import Distribution

_MOST_RESTARTS = 6


class Build:
    def __init__(self, call: Call, checked: Checked, plan: Plan, own_options: list[str]) -> None:
        self._call = call
        self._console = call.console
        self._own_options = own_options
        self._done: set[Action] = set()
        self._must_compile: list[str] = []
        self._findings: list[Finding] = []
        self._checked = checked
        self._plan = plan
        self._log_start = 0
        self._torch_surveyed: Distribution | None = None
        self._job_lines: list[str] = []

    def run(self) -> int:
        situation = self._plan.scope.situation
        with process.stopping_signals(), contextlib.ExitStack() as stack:
            turn = None
            if steps.installs(situation):
                identity = [
                    self._plan.view.identity[:2],
                    self._plan.scope.toolchain.architectures[:1],
                ]
                turn = stack.enter_context(
                    locks.environment_lock(situation, identity, self._console)
                )
                if turn.has_waited:
                    self._survey_again(self._call)
            if turn and turn.is_done_by_another:
                self._console.say("another job has just made this install")
                status = 0
            else:
                status = self._run_recorded(
                    stack.enter_context(contextlib.closing(Session(self._plan, self._console)))
                )
            if turn and status == 0:
                turn.succeed()
        if status == 0 and self._plan.steps[-1].action is Action.LAUNCH:
            launch(self._plan, self._console)
        return status

    def _run_recorded(self, session: Session) -> int:
        started, status = time.monotonic(), None
        try:
            status = self._run_steps(session)
            self._findings += _conclusion.summarise(session, time.monotonic() - started)
            if status and not errors(self._findings):
                self._findings += _conclusion.explain(session, self._log_start)
            self._console.report(self._findings)
            if self._job_lines:
                self._console.say("\n  ".join(["put this in your job script:", *self._job_lines]))
            return status
        finally:
            findings = list(dict.fromkeys([*self._checked.findings, *self._findings]))
            _conclusion.save_record(session, status, time.monotonic() - started, findings)

    def _survey_again(self, call: Call) -> None:
        self._call = replace(call, torch_is_settled=Action.TORCH in self._done)
        self._checked = prepare(self._call)
        self._plan = make_plan(self._checked.scope, self._done)

    def _run_steps(self, session: Session) -> int:
        before = _after_build.installed(self._plan)
        for _ in range(_MOST_RESTARTS):
            if errors(self._checked.findings):
                self._findings = self._checked.findings
                return 1
            self._console.report(self._checked.findings)
            first = self._plan.steps[0]
            session.use(self._plan, first.action is Action.TORCH, self._must_compile)
            if first.action is not Action.BUILD:
                status = self._prepare_the_way(first, session)
                if status:
                    return status
                continue
            self._announce()
            self._torch_surveyed = _after_build.installed(self._plan).get("torch")
            (session.folder / "started").touch()
            started_ns = (session.folder / "started").stat().st_ctime_ns
            status = self._build(session)
            if session.packages.blocked:
                subject, self._findings = session.packages.blocked
                if not self._can_unblock(session):
                    return 1
                self._findings = []
                self._survey_again(
                    replace(self._call, discovered=(*self._call.discovered, subject))
                )
            elif session.packages.failure:
                raise session.packages.failure
            elif status and self._distrust_downloads(session):
                continue
            elif not status and self._plan.scope.situation.command.kind is Kind.SETUP:
                verifies = self._plan.scope.situation.settings.verify
                return self._conclude(
                    _after_build.verify_setup_script(self._plan, started_ns) if verifies else []
                )
            elif status or self._plan.scope.situation.command.kind not in INSTALLERS:
                return status
            else:
                return self._after_install(session, before)
        return 1

    def _prepare_the_way(self, step: Step, session: Session) -> int:
        self._done.add(step.action)
        if step.action is Action.TORCH:
            status, self._findings = torch_step.run(session)
            if status:
                return status
        elif step.action is Action.ENVIRONMENT:
            if status := session.run(step.argv, self._call.environ):
                return status
        else:
            self._console.say(step.text)
            toolkit_step.run(self._plan.scope.situation)
        self._survey_again(self._call)
        return 0

    def _can_unblock(self, session: Session) -> bool:
        """A package that was met on the way may need a toolkit or a module that we can get."""
        assert session.packages.blocked is not None
        subject, scope = session.packages.blocked[0], self._plan.scope
        is_new = subject.name not in [known.name for known in self._call.discovered]
        fetches = will_fetch_toolkit(replace(scope, subjects=[subject]))
        return is_new and (fetches or scope.situation.settings.auto_modules)

    def _announce(self) -> None:
        plan, situation = self._plan, self._plan.scope.situation
        self._console.say(_report.headline(plan))
        for note in plan.notes:
            self._console.say(note)
        if self._console.verbose:
            self._console.say("\n".join(_report.dry_run_lines(plan)))
        if situation.on_login_node and plan.scope.who_needs("cuda"):
            submit = shlex.join(["cudabuild", "submit", *situation.command.argv])
            self._console.say(
                f"this is a login node: {plan.jobs.slots} niced "
                f"compiles. For a long build: {submit}"
            )

    def _build(self, session: Session) -> int:
        situation = self._plan.scope.situation
        pin = session.folder / "keep-torch.txt"
        pin.write_text(steps.torch_pin(situation)[1] + "\n")
        env = session.environment() | self._for_setup_script(session)
        if situation.command.kind is Kind.CONDA:
            ours = [
                sys.executable,
                "-I",
                str(Path(__file__).parent),
                *self._own_options,
                "run",
                "--",
            ]
            env = {**situation.environ, **hook_variables(situation.environ, relaunch=ours)}
        for step in self._plan.steps:
            if step.action is Action.BUILD:
                self._log_start = session.record.size
                status = session.run(
                    [str(pin) if w == steps.PIN_FILE else w for w in step.argv], env
                )
                if status:
                    return status
        return 0

    def _for_setup_script(self, session: Session) -> dict[str, str]:
        situation, subjects = self._plan.scope.situation, self._plan.scope.subjects
        if situation.command.kind is not Kind.SETUP or not subjects[0].uses_torch:
            return {}
        folder = session.folder / "requirements"
        environment = BuildEnvironment(subjects[0], situation, session.environment(), folder, False)
        environment.fill()
        for note in environment.notes:
            self._console.say(note)
        variables = environment.variables() if any(folder.iterdir()) else {}
        return variables | forced_rebuild(session.folder, situation.environ)

    def _distrust_downloads(self, session: Session) -> bool:
        met = session.packages.met.values()
        names = [p.subject.name for p in met if not p.wheel and session.packages.was_downloaded(p)]
        for name in names:
            self._console.say(f"{name} did not get its prebuilt wheel; compiling it")
        self._must_compile += names
        return bool(names)

    def _conclude(self, found: Iterable[Finding]) -> int:
        self._findings += apply_overrides(found, self._plan.scope.situation.settings)
        return 1 if errors(self._findings) else 0

    def _verify_built(self, session: Session) -> dict[str, list[Finding]]:
        built = [p for p in session.packages.met.values() if p.wheel and p.subject.is_ours]
        if not built or not self._plan.scope.situation.settings.verify:
            return {package.subject.name: [] for package in built}
        surroundings = _after_build.surroundings_of(self._plan.scope)
        return {
            p.subject.name: _after_build.verify_built(p, self._plan, surroundings) for p in built
        }

    def _after_install(self, session: Session, before: Mapping[str, Distribution]) -> int:
        if not steps.installs(self._plan.scope.situation):
            return self._conclude(
                f for found in self._verify_built(session).values() for f in found
            )
        present = _after_build.installed(self._plan)
        if present.get("torch") != self._torch_surveyed:
            self._survey_again(replace(self._call, discovered=()))
        situation = self._plan.scope.situation
        met = [p for p in session.packages.met.values() if p.wheel]
        downloaded = [p.subject.name for p in met if session.packages.was_downloaded(p)]
        new = {name for name, now in present.items() if before.get(name) != now}
        asked = _after_build.requested(self._plan, present) | new | {p.subject.name for p in met}
        asked &= present.keys()
        # A change to torch or to NVIDIA's wheels concerns every package.
        shared = {"torch", *(wheel for kind in situation.kinds.values() for wheel in kind.wheels)}
        concerned = set(present) if new & shared else asked
        supply = library_supply(self._plan.scope, self._console)
        if situation.settings.add_libraries:
            supply.serve(concerned, situation.recipes)
        verified = self._verify_built(session)
        surroundings = _after_build.surroundings_of(self._plan.scope)
        stale = [n for n in sorted(concerned) if is_for_other_torch(present[n], surroundings)]
        misfits = [name for name in downloaded if errors(verified.get(name, []))]
        self._must_compile += misfits
        for name in dict.fromkeys([*(name for name in stale if name in asked), *misfits]):
            argv = _after_build.rebuild_argv(
                present[name], self._plan, surroundings, session.folder
            )
            if argv:
                if status := self._rebuild(present[name], argv, session):
                    return status
                verified |= self._verify_built(session)
                surroundings = _after_build.surroundings_of(self._plan.scope)
            now = surroundings.binaries.distributions[name]
            if is_for_other_torch(now, surroundings):
                verified[name] = [_after_build.still_stale(now, surroundings, bool(argv))]
        found = [finding for findings in verified.values() for finding in findings]
        found = [_after_build.with_supply_failure(finding, supply) for finding in found]
        if others := [present[name] for name in stale if name not in asked]:
            names = ", ".join(package.name for package in others)
            message = f"these were built for another torch than the one now installed: {names}"
            fix = surroundings.reinstaller.fix(others)
            found.append(Finding("built-for-other-torch", WARNING, message, fix))
        if situation.settings.verify:
            found += _after_build.check_ready_made(asked - verified.keys(), supply, surroundings)
            if not errors(found) and not situation.request.has("--no-deps"):
                found += _after_build.check_imports(verified, self._plan, surroundings)
        self._job_lines = job_lines({*new, *verified}, self._plan)
        return self._conclude(dict.fromkeys(found))

    def _rebuild(self, stale: Distribution, argv: list[str], session: Session) -> int:
        self._console.say(f"rebuilding {stale.name}: it does not fit the installed torch")
        environ = {**stale.stamp.get("variables", {}), **self._call.environ}
        self._survey_again(replace(self._call, environ=environ))
        session.use(self._plan, must_compile=self._must_compile)
        status = session.run(argv)
        self._findings += session.packages.blocked[1] if session.packages.blocked else []
        return status
