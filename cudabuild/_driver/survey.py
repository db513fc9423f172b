"""facts -> toolchain -> findings: the start that a build, `env`, `doctor` and `--dry-run` share."""

from __future__ import annotations

import functools
import logging
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from .._batch.allocation import job_cores, job_memory
from .._batch.cluster import Cluster, survey_cluster
from .._batch.gpus import cluster_gpus
from .._checks.fixes import Fixes
from .._checks.module_advice import ModuleAdvisor
from .._checks.run import run_checks
from .._core.config import Config
from .._core.console import Console
from .._core.errors import UserError
from .._core.files import suggest
from .._core.finding import WARNING, Finding, apply_ignores, errors
from .._core.fix import Fix, ModuleCommand
from .._core.fix_text import Invocation, render
from .._core.log import DebugLog
from .._core.nesting import Outer
from .._core.process import Environ, which
from .._core.settings import Settings
from .._core.storage import Storage
from .._frontends.installer import Installer
from .._frontends.protocol import CommandFacts, Frontend
from .._frontends.request import Activity, NativeTool, Request
from .._host import container, modules
from .._host.machine import Machine, survey_machine
from .._host.module_catalog import Catalog
from .._host.python import TargetPython, interpreter_at, probe_python
from .._host.torch import find_torch
from .._package.recipes import Recipes
from .._package.subjects import Subject, SubjectFinder, Subjects
from .._toolchain.choose_architectures import GpusInReach
from .._toolchain.hints import Hints
from .._toolchain.kinds import Kinds, load_kinds
from .._toolchain.model import Rank, Toolchain
from .._toolchain.selection import select_toolchain

_log = logging.getLogger(__name__)
_MOST_MODULE_CHANGES = 10
_TORCH_MAY_MEND = ("no-torch", "cpu-torch", "no-toolkit", "component-missing", "cxx-standard")
_ABOUT_THE_PRESENT_TORCH = ("cuda-major-mismatch", "cuda-minor-mismatch")


class Call(NamedTuple):
    """What the user asked for, in which surroundings."""

    frontend: Frontend
    words: Sequence[str]  # the command as typed, with a copy in the place of each pipe
    environ: Environ
    cwd: Path
    config: Config
    storage: Storage
    console: Console
    debug_log: DebugLog
    own_options: Sequence[str]  # the settings among the flags, for a cudabuild that we start
    for_nested: Outer  # what a cudabuild below this one is told; `session` is that of the one above
    operands: tuple[str, ...] = ()  # named to `doctor`, `env` or `verify`

    @property
    def settings(self) -> Settings:
        return self.config.settings

    @property
    def request(self) -> Request:
        return self.frontend.request


class Survey(NamedTuple):
    call: Call
    machine: Machine
    cluster: Cluster | None
    hints: Hints
    finder: SubjectFinder
    subjects: Subjects
    toolchain: Toolchain
    installer: Installer
    fixes: Fixes
    notes: Sequence[str]
    findings: list[Finding]

    @property
    def recipes(self) -> Recipes:
        return self.finder.recipes

    @property
    def on_login_node(self) -> bool:
        return self.cluster is not None and self.cluster.is_login_node

    def check(self, subjects: Subjects) -> list[Finding]:
        """Run the checks for these packages against this toolchain."""
        call = self.call
        found = run_checks(
            subjects,
            self.toolchain,
            call.frontend,
            self.hints,
            self.machine,
            self.cluster,
            call.settings,
            call.storage,
            self.fixes,
        )
        # To ignore this finding would be to lift the lock.
        binding = ("login-node",) if "login_builds" in call.config.locks else ()
        findings = list(found)
        rest = [finding for finding in findings if finding.code not in binding]
        bound = [finding for finding in findings if finding.code in binding]
        return [*apply_ignores(rest, call.settings.ignore), *bound]


def survey_and_check(
    call: Call, discovered: Sequence[Subject] = (), torch_is_settled: bool = False
) -> Survey:
    """`discovered`: the packages that the installer has met on the way."""

    catalog = Catalog()

    def attempt(call: Call, tried: Sequence[str]) -> Survey:
        return _with_findings(survey(call, discovered, tried, catalog), torch_is_settled)

    tried: list[str] = []
    found = attempt(call, tried)
    while call.settings.auto_modules and len(tried) < _MOST_MODULE_CHANGES:
        commands, is_mended = _next_modules(found)
        if not commands:
            break
        tried.append(commands[-1].words[-1])
        changed = with_modules(call, commands)
        found = attempt(changed or call, tried)
        if changed and is_mended(found):
            announce_modules(call, commands)
            call = found.call
        elif changed:  # the user's own choice outranks it, or it does not hold what its name says
            found = attempt(call, tried)
    return found


def with_modules(call: Call, commands: Sequence[ModuleCommand]) -> Call | None:
    """Give None if one of the commands fails."""
    environ = modules.after_changes([command.words for command in commands], call.environ)
    if environ is None:
        return None
    call.console.masker.add_variables(environ)
    return call._replace(environ=environ)


def announce_modules(call: Call, commands: Sequence[ModuleCommand]) -> None:
    call.console.say(f"for this build: {render(Fix(tuple(commands)), Invocation())}")


def survey(
    call: Call,
    discovered: Sequence[Subject] = (),
    tried: Sequence[str] = (),
    catalog: Catalog | None = None,
) -> Survey:
    """Find the facts and the toolchain, but run no checks. `tried`: modules not to propose."""
    environ, request, settings = call.environ, call.request, call.settings
    kinds = _load_kinds(call.config)
    files = modules.modulefiles(environ)
    are_stale = bool(files) and container.is_inside(environ) and not any(map(os.path.exists, files))
    loaded = () if are_stale else modules.list_loaded(environ, call.storage)
    python = _find_target(call)
    torch = find_torch(python, call.storage) if python else None
    # One after the other: each thread would take 70 MiB of a login node's `ulimit -v`.
    machine = survey_machine(environ, job_cores(environ), job_memory(environ))
    cluster = survey_cluster(environ, call.storage, request.activity is Activity.PROGRAM)
    finder = SubjectFinder(Recipes(call.config.data_dirs), request, torch, environ)
    subjects = Subjects(
        [*finder.of_command(python), *discovered, *finder.of_operands(call.operands)]
    )
    is_no_build = request.activity in (Activity.NOTHING, Activity.PROGRAM)
    if not subjects and is_no_build:
        subjects = Subjects([Subject("a CUDA extension", None, None, bool(torch), ("cuda",))])
    gpus = GpusInReach(
        in_this_machine=machine.gpus,
        in_cluster=functools.partial(cluster_gpus, cluster, settings.partition, settings.gpu_names),
        runs_only_here=is_no_build and bool(cluster and cluster.job and cluster.job.nodes == 1),
        may_travel=request.makes_wheels,
    )
    # configure and make have nothing to do with a torch that happens to be on PATH.
    is_native = request.tool not in (None, NativeTool.SHELL_SCRIPT) and not settings.python
    hints = Hints(environ, call.config, loaded, are_stale, python, torch)
    toolchain, notes, findings = select_toolchain(
        kinds,
        hints,
        python,
        torch,
        gpus,
        call.config,
        call.storage,
        is_for_torch=subjects.uses_torch or not is_native,
    )
    # A training run may never compile, so it does not wait for the list of all modules.
    may_list = request.activity is not Activity.PROGRAM or settings.auto_modules
    catalog = (catalog or Catalog()) if may_list else None
    advisor = ModuleAdvisor(toolchain, environ, are_stale, tried, catalog)
    installer = call.frontend.installer(CommandFacts(environ, python, torch))
    fixes = Fixes(
        toolchain, hints, advisor, installer, call.config, call.frontend.argv, call.storage.state
    )
    return Survey(
        call,
        machine,
        cluster,
        hints,
        finder,
        subjects,
        toolchain,
        installer,
        fixes,
        notes,
        findings,
    )


def _load_kinds(config: Config) -> Kinds:
    kinds = load_kinds(config.data_dirs)
    for setting in ("root", "variables"):
        for name in getattr(config.settings, setting).keys() - kinds.keys():
            origin = config.origins[f"{setting}.{name}"]
            raise UserError(f"{origin}: there is no component {name}", suggest(name, kinds))
    return kinds


def _find_target(call: Call) -> TargetPython | None:
    environ, argv, request = call.environ, call.frontend.argv, call.request
    if request.builds_for_python and (program := which(argv[0], environ)):
        container.refuse_wrapper(program)
    if call.settings.python:
        return probe_python(interpreter_at(call.settings.python, environ), environ)
    python = call.frontend.find_python(environ)
    try:
        return probe_python(python, environ) if python else None
    except UserError as error:
        if request.builds_for_python or request.activity is Activity.NOTHING:
            raise
        _log.debug("this command has no use for the broken Python on PATH: %s", error.cause)
        return None


def _with_findings(found: Survey, torch_is_settled: bool) -> Survey:
    call, torch = found.call, found.toolchain.torch
    of_toolchain = apply_ignores(found.findings, call.settings.ignore)
    findings = list(dict.fromkeys([*of_toolchain, *found.check(found.subjects)]))
    if not torch_is_settled and call.frontend.may_change_torch(torch):
        undecided = (*_TORCH_MAY_MEND, *(_ABOUT_THE_PRESENT_TORCH if torch else ()))
        findings = [finding for finding in findings if finding.code not in undecided]
    if call.request.activity is Activity.NATIVE and _prepares_its_own_build(call.frontend):
        undecided = (*_TORCH_MAY_MEND, *_ABOUT_THE_PRESENT_TORCH)
        findings = [
            finding if finding.code == "login-node" else finding._replace(severity=WARNING)
            for finding in findings
            if finding.code not in undecided
        ]
    if call.request.activity is Activity.PROGRAM and not call.settings.auto_modules:
        findings = [f._replace(severity=WARNING) for f in findings if f.code != "no-toolkit"]
    return found._replace(findings=findings)


def _prepares_its_own_build(frontend: Frontend) -> bool:
    from .._frontends.native import NativeCommand

    return isinstance(frontend, NativeCommand) and frontend.prepares_its_own_build


def _next_modules(found: Survey) -> tuple[list[ModuleCommand], Callable[[Survey], bool]]:
    """Give module commands to try, and the test of whether they have helped.

    The toolkit comes first, since what else fits depends on it.
    """
    torch = found.toolchain.torch
    wanted = torch.cuda if torch else ()
    if not _has_loaded_toolkit(found):
        advisor = found.fixes.advisor
        if load := advisor.propose("cuda", lambda v: not wanted or v[:1] == wanted[:1], wanted):
            return load.module_commands, _has_loaded_toolkit
    fault = next((one for one in errors(found.findings) if one.fix.module_commands), None)
    if fault is None:
        return [], bool
    cause = fault[:3]  # its code, severity and message
    return fault.fix.module_commands, lambda after: all(f[:3] != cause for f in after.findings)


def _has_loaded_toolkit(found: Survey) -> bool:
    cuda = found.toolchain.cuda
    return cuda is not None and cuda.rank <= Rank.MODULE
