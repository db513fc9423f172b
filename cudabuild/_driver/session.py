"""What lasts for a whole build: its folder, its log, and who answers the shims and the hook."""

from __future__ import annotations

import contextlib
import logging
import os
import shlex
import shutil
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Sequence, Set
from pathlib import Path

from .._batch.allocation import temporary_folder
from .._batch.job_log import is_job_log
from .._compile.debugging import for_ordinary_package
from .._compile.service import CompileOptions, CompileService
from .._core import supervise
from .._core.files import Table
from .._core.finding import Finding
from .._core.own_files import helper_command
from .._core.process import Environ
from .._diagnose.record import BuildRecord
from .._frontends.dumps import Dumps
from .._frontends.installer_cache import CacheView
from .._frontends.isolation import Isolation
from .._frontends.protocol import Action, Step
from .._frontends.request import Activity
from .._package.build_environment import hook_variables
from .._package.hook_service import HookService
from .._package.met_package import PackageBlocked
from .._package.ordinary import Classifier
from .._package.recipes import Recipe
from .._package.subjects import Subject, Subjects
from .._runtime.protocol import HookSettings
from .._toolchain.cuda.fetch import will_fetch_toolkit
from .._toolchain.view import make_view
from .isolation import HeldErrors, after_failure, as_extensions
from .plan import Plan
from .survey import Survey

_log = logging.getLogger(__name__)


class _Gate:
    def __init__(self, survey: Survey) -> None:
        self._survey = survey

    def check(self, subject: Subject) -> list[Finding]:
        survey = self._survey
        findings = survey.check(Subjects([subject]))
        if "cuda" in subject.needs and will_fetch_toolkit(survey.toolchain, survey.call.settings):
            raise PackageBlocked(subject, findings)
        return findings

    def provide_libraries(self, recipe: Recipe) -> Iterable[Finding]:
        from .verification import library_supply

        installs = self._survey.call.request.installs
        return library_supply(self._survey).provide_declared(recipe) if installs else ()


class Session:
    def __init__(self, plan: Plan) -> None:
        call = plan.survey.call
        make_view(plan.view, call.environ)  # before there is any litter
        self.plan = plan
        self.timings: list[Table] = []
        self.log_start = 0  # where the last attempt at a step begins
        self.record = BuildRecord(call.storage, call.console.masker, call.debug_log)
        self._console = call.console
        is_brief = call.request.builds_for_python and not call.console.verbose
        screens = [stream for stream in (1, 2) if is_brief and os.isatty(stream) and os.isatty(2)]
        # A log in a spare folder stays behind on the node.
        self._is_in_job_log = is_brief and not call.storage.notes and is_job_log(2, call.environ)
        screens += [2] if self._is_in_job_log else []
        self.dumps = Dumps(call.console.forward, screens)
        self._cancel = threading.Event()
        self._cleanup = contextlib.ExitStack()
        self._shared: Path | None = None  # where an installer builds, when other nodes must read it
        self._cache_view: CacheView | None = None
        self._expected: list[Subject] = []  # seen while the request was resolved
        self.folder = self._make_temporary(temporary_folder(call.environ))
        self.compiles = CompileService(
            self.folder,
            self._compile_options(),
            call.console,
            stated_memory_gib=self._stated_memory_gib,
            handle_hook=lambda message: self.hook.handle(message),
        )
        try:
            self.use(plan)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        with self._cleanup:  # after the compiles, which use its folders
            with contextlib.suppress(OSError):  # the terminal has gone
                self.dumps.release()
            self.compiles.close()
            self._close_cache_view()

    def _compile_options(self) -> CompileOptions:
        survey, jobs, settings = self.plan.survey, self.plan.jobs, self.plan.inputs.settings
        return CompileOptions(
            slots=jobs.slots,
            memory=jobs.memory,
            slots_are_stated=jobs.is_stated,
            admit_by_memory=settings.admission,
            may_use_threads=not survey.on_login_node,
            show_progress=settings.progress,
            peaks_file=survey.call.storage.cache / "peaks-v1.json",
        )

    def _stated_memory_gib(self, package: str) -> int:
        recipe = self.plan.survey.recipes.named(package)
        return recipe.compile_memory_gib if recipe else 0

    def _make_temporary(self, parent: Path) -> Path:
        parent.mkdir(parents=True, exist_ok=True)
        folder = tempfile.mkdtemp(prefix="cudabuild-", dir=parent)
        self._cleanup.callback(shutil.rmtree, folder, ignore_errors=True)
        return Path(folder).resolve()

    def use(
        self,
        plan: Plan,
        resolving: bool = False,
        must_compile: Set[str] = frozenset(),
        meets_all: bool = False,
    ) -> None:
        """Go on with this plan: the toolchain may have changed since the last step."""
        survey, call = plan.survey, plan.survey.call
        self._close_cache_view()
        if plan.view.folder != self.plan.view.folder:
            make_view(plan.view, call.environ)
        self.plan = plan
        if call.settings.spread and self._shared is None and not resolving:
            shared = Path(call.settings.shared_tmp or call.storage.cache / "tmp")
            self._shared = self._make_temporary(shared)
            self._start_workers(call.environ)
        self._cancel.clear()
        self._shim = self.compiles.connect(plan.shim)
        self.hook = HookService(
            inputs=plan.inputs._replace(shim=self._shim),
            classifier=Classifier(survey.finder, call.storage),
            gate=_Gate(survey),
            installer=survey.installer,
            environment=plan.environment(for_ordinary_package(plan.shim)),
            cache_folder=call.storage.common,
            folder=Path(tempfile.mkdtemp(dir=self._shared or self.folder)),
            console=call.console,
            tally=self.compiles.tally,
            cancel=self._cancel,
            resolving=resolving,
            must_compile=frozenset(must_compile),
            request=call.request,
            isolation=Isolation(is_off=True) if resolving else self._first_isolation(),
            expects_pip=call.frontend.adapts_in_process,
            meets_all=meets_all,
        )

    def _first_isolation(self) -> Isolation:
        survey = self.plan.survey
        return survey.call.frontend.choose_isolation(
            as_extensions([*survey.subjects, *self._expected])
        )

    def expect(self, trees: Sequence[Path]) -> None:
        """Note source trees that the command is going to build, and whose names uv knows."""
        for subject in map(self.hook.classifier.examine, trees):
            assert subject.source is not None
            self._expected.append(
                subject._replace(source=subject.source._replace(is_named_in_files=True))
            )

    def expect_those_met(self) -> None:
        """Note the packages that were met while the request was resolved."""
        packages = self.hook.met.values()
        self._expected += [
            package.subject for package in packages if package.source.is_named_in_files
        ]

    def scout(self, argv: Sequence[str], env: Environ, cwd: Path) -> None:
        usual, self._cache_view = self._cache_view, self._make_cache_view()
        self.hook.is_scouting, self.hook.met, met = True, {}, self.hook.met
        try:
            self.capture(argv, env, cwd)
            self.expect([package.source.folder for package in self.hook.met.values()])
        finally:
            self._close_cache_view()
            self.hook.is_scouting, self.hook.met, self._cache_view = False, met, usual

    def has_ordinary_build(self, name: str) -> bool:
        return self._cache_view is not None and self._cache_view.has_ordinary(name)

    def _make_cache_view(self) -> CacheView | None:
        frontend = self.plan.survey.call.frontend
        return frontend.cache_view(self.plan.command_facts, self.hook.classifier)

    def _close_cache_view(self) -> None:
        view, self._cache_view = self._cache_view, None
        if view is None:
            return
        try:
            if not self.hook.resolving:  # then it holds provisional metadata
                view.store_builds()
        finally:
            view.close()

    def _start_workers(self, environ: Environ) -> None:
        from .._batch.steps import steps_on_other_nodes

        steps = steps_on_other_nodes(helper_command("worker"), environ)
        if not steps:
            self._console.say("--spread needs a Slurm job with more than one node; compiling here")
        for step in steps:
            self.compiles.start_worker(step.node, step.argv, step.environ, step.cores, step.memory)

    def environment(self) -> dict[str, str]:
        shim, inputs = self._shim, self.plan.inputs
        if inputs.request.activity is Activity.PACKAGES:
            shim = for_ordinary_package(shim).replace(interpreter_cflags=[])  # it keeps its -g
        env = self.plan.environment(shim)
        if self.compiles.has_workers and "CMAKE_BUILD_PARALLEL_LEVEL" not in inputs.environ:
            env["CMAKE_BUILD_PARALLEL_LEVEL"] = str(self._shim.jobs)
        if self._shared or (self.folder.parent != Path("/tmp") and not env.get("TMPDIR")):
            env["TMPDIR"] = str(self._shared or self.folder.parent)
        if inputs.request.activity is Activity.PACKAGES:
            env |= hook_variables(env, HookSettings(session=str(self.folder)))
        return env

    def run_step(self, step: Step, env: Environ | None = None) -> int:
        paths = {word: self.folder / word.strip("<>") for word in step.files}
        for word, path in paths.items():
            path.write_text(step.files[word] + "\n")
        argv = [str(paths.get(word, word)) for word in step.argv]
        if step.action is not Action.BUILD:
            return self.run(argv, env)
        frontend, hook = self.plan.survey.call.frontend, self.hook
        holds_errors = frontend.error_start is not None or self._is_in_job_log
        while True:  # each round takes another package out of isolation
            output = HeldErrors(frontend.error_start, self.dumps.write)
            words = frontend.with_isolation(argv, hook.isolation, self.folder)
            self.log_start = self.record.size
            try:
                status = self._run(
                    words, env or self.environment(), None, output.write, holds_errors
                )
                isolation = self._next_isolation(os.fsdecode(output.held)) if status else None
            except BaseException:
                output.release()
                self.dumps.finish()
                raise
            if isolation is None or isolation == hook.isolation:
                output.release()
                self.dumps.finish()
                if status == 0:
                    self.dumps.release()
                return status
            self.dumps.finish()
            self.dumps.drop()  # the next attempt makes them void
            names = ", ".join(sorted(isolation.off_for - hook.isolation.off_for))
            if names or isolation.is_off:
                self._console.say(
                    f"starting again, to build {names or 'a package'} without isolation"
                )
            hook.isolation, hook.isolated_in_vain = isolation, None
            self._cancel.clear()

    def _next_isolation(self, errors: str) -> Isolation | None:
        """Give the isolation under which the command that has just failed may succeed."""
        hook, frontend = self.hook, self.plan.survey.call.frontend
        if hook.failure or hook.isolation.is_off:
            return None
        if hook.isolated_in_vain:
            return hook.isolation.without(hook.isolated_in_vain.name)
        if hook.isolation.off_for and frontend.adapts_in_process and not hook.has_heard_from_pip:
            return Isolation(is_off=True)
        failure = frontend.read_isolation_failure(errors)
        if failure is None:
            return None
        unpacked = self._cache_view.new_sources() if self._cache_view else []
        return after_failure(hook.isolation, failure, hook.request, unpacked, hook.classifier)

    def run(self, argv: Sequence[str], env: Environ | None = None, cwd: Path | None = None) -> int:
        """Run one command, for the user to see and into the log."""
        return self._run(argv, env or self.environment(), cwd, self._console.forward)

    def capture(
        self, argv: Sequence[str], env: Environ, cwd: Path | None = None
    ) -> tuple[int, str]:
        """Run one command into the log only, and give its status and output."""
        output: list[bytes] = []
        status = self._run(argv, env, cwd, None, captured=output)
        return status, os.fsdecode(b"".join(output))

    def _run(
        self,
        argv: Sequence[str],
        env: Environ,
        cwd: Path | None,
        show: Callable[[int, bytes], None] | None,
        filters_stderr: bool = False,
        captured: list[bytes] | None = None,
    ) -> int:
        def sink(stream: int, data: bytes) -> None:
            self.record.write(stream, data)
            if captured is not None:
                captured.append(data)

        if self._cache_view is None:
            self._cache_view = self._make_cache_view()
            if self._cache_view:
                self._cache_view.add_ordinary_builds()
        if view := self._cache_view:
            argv, env = view.redirect(argv), {**env, view.variable: str(view.folder)}
        # An installer's own spinner would fight with our live line.
        inputs = self.plan.inputs
        keeps_terminal = (
            inputs.request.activity is not Activity.PACKAGES or not inputs.settings.progress
        )
        niceness, started = self.plan.jobs.niceness, time.monotonic()
        status = None
        try:
            status = supervise.run(
                argv, env, sink, self._cancel, keeps_terminal, niceness, cwd, show, filters_stderr
            )
            return status
        finally:
            seconds = round(time.monotonic() - started, 2)
            _log.debug("ran %s in %.2f s, status %s", shlex.join(argv), seconds, status)
            self.timings.append({"command": list(argv), "status": status, "seconds": seconds})
            self.record.flush()
