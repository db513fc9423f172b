"""One build from its checks to its last word."""

from __future__ import annotations

import contextlib
import shlex
import sys
import time
from dataclasses import replace
from pathlib import Path

from . import _aftermath, _report
from ._check.all import apply_overrides, errors
from ._check.libraries import will_fetch_toolkit
from ._explain.diagnose import diagnose, diagnose_configure
from ._launch import launch
from ._model import ERROR, WARNING, Finding
from ._pipeline import Call, Checked, prepare
from ._plan import steps
from ._plan.plan import Plan, make_plan
from ._plan.runtime import job_lines
from ._plan.steps import Action, Step
from ._run import caches, locks, process, toolkit_step, torch_step
from ._run.build_env import BuildEnvironment, hook_variables
from ._run.monitor import show_duration
from ._run.packages import forced_rebuild
from ._run.session import Session
from ._storage import try_write_json
from ._survey.command import INSTALLERS, Kind
from ._survey.installed import Distribution
from ._verify.loader import Loader
from ._versions import parse_size, show_size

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
                    self._survey_again()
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
            self._summarise(session, time.monotonic() - started)
            if status and not errors(self._findings):
                self._explain(session)
            self._console.report(self._findings)
            return status
        finally:
            self._save_record(session, status, time.monotonic() - started)

    def _survey_again(self, **changes: object) -> None:
        self._call = replace(self._call, **changes)  # type: ignore[arg-type]
        self._checked = prepare(self._call)
        self._plan = make_plan(self._checked.scope, self._done)

    def _run_steps(self, session: Session) -> int:
        before = _aftermath.installed(self._plan)
        torch = self._plan.scope.situation.torch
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
            status = self._build(session)
            if session.packages.blocked:
                subject, self._findings = session.packages.blocked
                if not self._can_unblock(session):
                    return 1
                self._findings = []
                self._survey_again(discovered=(*self._call.discovered, subject))
            elif session.packages.failure:
                raise session.packages.failure
            elif status and self._distrust_downloads(session):
                continue
            elif status or self._plan.scope.situation.command.kind not in INSTALLERS:
                return status
            else:
                return self._after_install(session, set(before.values()), torch and torch.identity)
        return 1

    def _prepare_the_way(self, step: Step, session: Session) -> int:
        self._done.add(step.action)
        if step.action is Action.TORCH:
            status, self._findings = torch_step.run(session)
            if status:
                return status
        else:
            self._console.say(step.text)
            toolkit_step.run(self._plan.scope.situation)
        self._survey_again(torch_is_settled=True)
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
                f"this is a login node: {plan.jobs.slots} niced compiles. For a long build: {submit}"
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

    def _after_install(
        self, session: Session, before: set[Distribution], old_torch: str | None
    ) -> int:
        built = [p for p in session.packages.met.values() if p.wheel and p.subject.is_ours]
        downloaded = {p.subject.name for p in built if session.packages.was_downloaded(p)}
        if steps.installs(self._plan.scope.situation) and self._torch_may_have_moved(before):
            self._survey_again(torch_is_settled=True, discovered=())
        situation = self._plan.scope.situation
        loader = Loader(situation)
        verified = {
            p.subject.name: _aftermath.verify_built(p, self._plan, loader)
            for p in built
            if situation.settings.verify
        }
        if steps.installs(situation):
            has_moved = bool(
                old_torch and situation.torch and old_torch != situation.torch.identity
            )
            stale, others = _aftermath.stale_packages(self._plan, loader, has_moved)
            self._must_compile += [name for name in downloaded if errors(verified.get(name, []))]
            present = _aftermath.installed(self._plan)
            stale += [present[n] for n in downloaded if n in self._must_compile and n in present]
            for distribution in dict.fromkeys(stale):
                self._console.say(
                    f"rebuilding {distribution.name}: it does not fit the installed torch"
                )
                variables = {**distribution.stamp.get("variables", {}), **self._call.environ}
                self._survey_again(environ=variables, torch_is_settled=True)
                session.use(self._plan, must_compile=self._must_compile)
                status = session.run(
                    _aftermath.rebuild_argv(distribution, self._plan, session.folder)
                )
                if status:
                    self._findings = session.packages.blocked[1] if session.packages.blocked else []
                    return status
                for p in session.packages.met.values():
                    verified[p.subject.name] = (
                        _aftermath.verify_built(p, self._plan, loader) if p.wheel else []
                    )
            self._findings += [_aftermath.stale_warning(others, self._plan)] if others else []
            new = [d.name for d in _aftermath.installed(self._plan).values() if d not in before]
            self._job_lines = job_lines([*new, *verified], self._plan)
        found = [finding for findings in verified.values() for finding in findings]
        self._findings += apply_overrides(found, situation.settings)
        return 1 if errors(self._findings) else 0

    def _torch_may_have_moved(self, before: set[Distribution]) -> bool:
        torch = _aftermath.installed(self._plan).get("torch")
        situation = self._plan.scope.situation
        return situation.target is None or (torch is not None and torch not in before)

    def _summarise(self, session: Session, seconds: float) -> None:
        tally, scheduler, situation = session.tally, session.scheduler, self._plan.scope.situation
        for line in tally.summary_of_changes():
            self._console.say(line)
        for program in sorted(tally.bypasses):
            message = f"compiles went round the shim: {program} was called directly, so its flags were not cleaned"
            self._findings.append(
                Finding(
                    "shim-bypassed", WARNING, message, "have the build call $CUDA_HOME/bin/nvcc"
                )
            )
        if tally.native and situation.cluster:
            message = "-march=native ties this binary to the CPU of the node that built it"
            fix = "build on the kind of node that runs it: cudabuild submit --build-partition NAME ..."
            self._findings.append(Finding("march-native", WARNING, message, fix))
        if tally.compiled or tally.cached:
            parts = [f"{tally.compiled} compiled", f"{tally.cached} from the cache"]
            parts += [f"{count} on {node}" for node, count in session.remote_compiles.items()]
            parts += [f"{scheduler.retries} retried"] * bool(scheduler.retries)
            parts += [f"at most {show_size(scheduler.peak)} each"] * bool(scheduler.peak)
            self._console.say(f"{', '.join(parts)}, in {show_duration(seconds)}")
        if tally.compiled:
            caches.prune_wheels(situation.storage, parse_size(situation.settings.cache_size) // 2)
            self._mention_ccache()
        if self._job_lines:
            self._console.say("put this in your job script:\n  " + "\n  ".join(self._job_lines))

    def _mention_ccache(self) -> None:
        situation = self._plan.scope.situation
        said = situation.storage.cache / "said-no-ccache.json"
        is_wanted = situation.settings.object_cache and not situation.environ.get("CCACHE_DISABLE")
        if is_wanted and "ccache" not in self._plan.shim and not said.exists():
            self._console.say(
                "there is no ccache, so objects are not reused; `cudabuild cache setup` gets one"
            )
            try_write_json(said, {"format": 1})

    def _explain(self, session: Session) -> None:
        situation = self._plan.scope.situation
        if situation.command.kind is Kind.CONDA:
            return  # the cudabuild that ran its pip has spoken
        config_log = situation.cwd / "config.log"
        with contextlib.suppress(OSError), session.record.log.open("rb") as log:
            log.seek(self._log_start)
            found = diagnose(log, self._plan.scope)
            if situation.command.verb == "configure" and config_log.exists():
                better = diagnose_configure(config_log, self._plan.scope)
                found = found if better[0].code == "unknown" else better
            self._console.say(f"the build failed; its log is {session.record.log}", urgent=True)
            self._findings += found[:1] if found[0].severity == ERROR else []

    def _save_record(self, session: Session, status: int | None, seconds: float) -> None:
        tally = session.tally
        session.record.save(
            {
                "command": self._call.command.argv,
                "cwd": str(self._call.cwd),
                "status": status,
                **_report.as_json(self._plan),
                "levers": _report.levers(self._plan),
                "changes": dict(tally.changes),
                "messages": self._console.said,
                "findings": _report.findings_as_json([*self._checked.findings, *self._findings]),
                "timings": {
                    "total": round(seconds, 2),
                    "steps": session.timings,
                    "files": session.scheduler.seconds,
                },
                "compiled": tally.compiled,
                "cached": tally.cached,
                "wheels_reused": tally.wheels_reused,
                "remote": session.remote_compiles,
            }
        )
