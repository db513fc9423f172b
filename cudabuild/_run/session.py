"""One build's shared state: its folder, its socket, its log, and who answers the shims."""

from __future__ import annotations

import contextlib
import shutil
import tempfile
import threading
import time
from collections.abc import Sequence
from pathlib import Path

from .._compile.entry_points import helper_command
from .._compile.service import CompileOptions, CompileService
from .._console import Console
from .._model import Environ
from .._plan import view
from .._plan.plan import Plan
from .._survey.command import INSTALLERS
from .._survey.machine import is_local_disk, temporary_folder
from .._textfile import Table
from . import installer_cache, process
from .build_env import hook_variables
from .packages import Packages
from .record import Record


class Session:
    def __init__(self, plan: Plan, console: Console) -> None:
        situation = plan.scope.situation
        view.make(plan.view, plan.scope.toolchain, situation.environ)  # before there is any litter
        self.plan = plan
        self.console = console
        self.timings: list[Table] = []
        self.record = Record(situation.storage, console.masker)
        self._cancel = threading.Event()
        self._cleanup = contextlib.ExitStack()
        self.folder = self._temporary(temporary_folder(situation.environ))
        self.shared: Path | None = None  # where an installer builds, when other nodes must read it
        self.compiles = CompileService(
            self.folder,
            self._compile_options(),
            console,
            stated_memory_gib=self._stated_memory_gib,
            handle_other=lambda message: self.packages.handle(message),
        )
        self.tally = self.compiles.tally
        try:
            self.use(plan)
            cache_view = installer_cache.without_builds(situation, self.folder)
            self._cache_view = self._cleanup.enter_context(cache_view)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        with self._cleanup:  # after the compiles, which use its folders
            self.compiles.close()

    def _compile_options(self) -> CompileOptions:
        situation, jobs = self.plan.scope.situation, self.plan.jobs
        return CompileOptions(
            slots=jobs.slots,
            memory=jobs.memory,
            slots_are_stated=jobs.is_stated,
            admit_by_memory=situation.settings.admission,
            may_use_threads=not situation.on_login_node,
            may_precompile=situation.settings.pch and is_local_disk(self.folder),
            show_progress=situation.settings.progress,
            peaks_file=situation.storage.cache / "peaks-v1.json",
        )

    def _stated_memory_gib(self, package: str) -> int:
        recipe = self.plan.scope.situation.recipes.named(package)
        return recipe.compile_memory_gib if recipe else 0

    def _temporary(self, parent: Path) -> Path:
        parent.mkdir(parents=True, exist_ok=True)
        folder = tempfile.mkdtemp(prefix="cudabuild-", dir=parent)
        self._cleanup.callback(shutil.rmtree, folder, ignore_errors=True)
        return Path(folder).resolve()

    def use(self, plan: Plan, resolving: bool = False, must_compile: Sequence[str] = ()) -> None:
        """Go on with this plan: the toolchain may have changed since the last step."""
        situation = plan.scope.situation
        if plan.view.folder != self.plan.view.folder:
            view.make(plan.view, plan.scope.toolchain, situation.environ)
        self.plan = plan
        if situation.settings.spread and self.shared is None and not resolving:
            self.shared = self._temporary(
                Path(situation.settings.shared_tmp or situation.storage.cache / "tmp")
            )
            self._start_workers(situation.environ)
        self._cancel.clear()
        self._shim = self.compiles.connect(plan.shim)
        folder = Path(tempfile.mkdtemp(dir=self.shared or self.folder))
        self.packages = Packages(
            plan,
            folder,
            self.console,
            self.tally,
            self._shim,
            self._cancel,
            resolving,
            frozenset(must_compile),
        )

    def _start_workers(self, environ: Environ) -> None:
        from .._batch.steps import steps_on_other_nodes

        steps = steps_on_other_nodes(helper_command("worker"), environ)
        if not steps:
            self.console.say("--spread needs a Slurm job with more than one node; compiling here")
        for step in steps:
            self.compiles.start_worker(step.node, step.argv, step.environ, step.cores, step.memory)

    def environment(self) -> dict[str, str]:
        situation = self.plan.scope.situation
        env = self.plan.environment(self._shim)
        if self.compiles.has_workers and "CMAKE_BUILD_PARALLEL_LEVEL" not in situation.environ:
            env["CMAKE_BUILD_PARALLEL_LEVEL"] = str(self._shim.jobs)
        if self.shared or (self.folder.parent != Path("/tmp") and not env.get("TMPDIR")):
            env["TMPDIR"] = str(self.shared or self.folder.parent)
        if situation.command.kind in INSTALLERS:
            env |= hook_variables(env, session=str(self.folder)) | self._cache_view
        return env

    def run(
        self,
        argv: Sequence[str],
        env: Environ | None = None,
        output: list[bytes] | None = None,
        cwd: Path | None = None,
    ) -> int:
        """Run one command into the log. With `output`, that gets it in place of the user."""

        def sink(stream: int, data: bytes) -> None:
            self.record.write(stream, data)
            if output is not None:
                output.append(data)
            elif data:
                self.console.forward(stream, data)

        env = env or self.environment()
        argv = installer_cache.redirect(argv, self._cache_view)
        # An installer's own spinner would fight with our live line.
        keeps_terminal = self.plan.scope.situation.command.kind not in INSTALLERS
        started = time.monotonic()
        timing: Table = {"command": list(argv), "status": None}
        self.timings.append(timing)
        try:
            status = process.run(
                argv, env, sink, self._cancel, keeps_terminal, self.plan.jobs.niceness, cwd
            )
            timing["status"] = status
            return status
        finally:
            timing["seconds"] = round(time.monotonic() - started, 2)
            for stream in (1, 2):
                self.record.write(stream, b"")
