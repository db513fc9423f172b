"""survey, resolve, check: the start that a build, `env`, `doctor` and `--dry-run` share."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from ._check.advice import Advisor
from ._check.all import check, errors
from ._check.scope import Scope
from ._config import Config
from ._console import Console
from ._core.fix import Fix, ModuleCommand
from ._core.fix_text import Invocation, render
from ._errors import UserError
from ._model import WARNING, Environ, Finding, Rank
from ._plan.steps import may_change_torch
from ._resolve.toolchain import resolve
from ._storage import Storage
from ._survey import modules, subjects
from ._survey.command import Command, Kind
from ._survey.request import parse_wanted
from ._survey.situation import Situation, survey
from ._survey.subjects import Subject

_MOST_MODULE_CHANGES = 10
_TORCH_MAY_MEND = ("no-torch", "cpu-torch", "no-toolkit", "component-missing", "cxx-standard")
_TORCH_MISMATCHES = ("cuda-major-mismatch", "cuda-minor-mismatch")


@dataclass(frozen=True)
class Call:
    """What the user asked for, in which surroundings."""

    environ: Environ
    cwd: Path
    config: Config
    storage: Storage
    console: Console
    command: Command
    packages: tuple[str, ...] = ()  # named to `doctor` or `env`
    discovered: tuple[Subject, ...] = ()  # met while the installer ran
    torch_is_settled: bool = False


class Checked(NamedTuple):
    scope: Scope
    findings: list[Finding]


def prepare(call: Call) -> Checked:
    checked = _once(call, ())
    tried: list[str] = []
    while call.config.settings.auto_modules and len(tried) < _MOST_MODULE_CHANGES:
        commands, cause = _next_modules(checked)
        if not commands:
            break
        tried.append(commands[-1].words[-1])
        environ: Environ | None = call.environ
        for command in commands:
            environ = environ and modules.change(command.words, environ)[0]
        changed = replace(call, environ=environ or call.environ)
        checked = _once(changed, tried)
        if environ and cause not in [finding[:3] for finding in checked.findings]:
            call.console.say(f"for this build: {render(Fix(tuple(commands)), Invocation())}")
            call = changed
        elif environ:  # the user's own choice outranks it, or it does not hold what its name says
            checked = _once(call, tried)
    return checked


def scope_only(call: Call) -> Scope:
    """For the commands that look at something else than the toolchain."""
    situation = survey(call.environ, call.cwd, call.config, call.storage, call.command)
    toolchain = resolve(situation, [])
    return Scope(situation, toolchain, [], Advisor(situation, toolchain))


def _next_modules(checked: Checked) -> tuple[list[ModuleCommand], tuple[str, ...]]:
    """Module commands to try, and the code, severity and message of what they should mend.

    The toolkit comes first, since what else fits depends on it.
    """
    scope, advisor = checked.scope, checked.scope.advisor
    torch, cuda = scope.situation.torch, scope.toolchain.cuda
    wanted = torch.cuda if torch else ()
    if cuda is None or cuda.rank > Rank.MODULE:
        load = advisor.propose("cuda", lambda v: not wanted or v[:1] == wanted[:1], wanted)
        if load:
            return load.module_commands, ()
    for finding in errors(checked.findings):
        if isinstance(finding.fix, Fix) and finding.fix.module_commands:
            return finding.fix.module_commands, finding[:3]
    return [], ()


def _once(call: Call, tried: Sequence[str]) -> Checked:
    situation = survey(call.environ, call.cwd, call.config, call.storage, call.command)
    known = [*subjects.of_command(situation), *call.discovered, *_named(call.packages, situation)]
    kind = call.command.kind
    if not known and kind in (Kind.NONE, Kind.PROGRAM):
        known = [Subject("a CUDA extension", None, None, situation.torch is not None, ("cuda",))]
    toolchain = resolve(situation, known)
    # A training run may never compile, so it does not wait for the list of all modules.
    advisor = Advisor(
        situation, toolchain, tried, kind is not Kind.PROGRAM or situation.settings.auto_modules
    )
    scope = Scope(situation, toolchain, known, advisor)
    findings = check(scope)
    if not call.torch_is_settled and may_change_torch(situation):
        findings = [f for f in findings if not _depends_on_torch(f, situation)]
    if kind is Kind.PROGRAM and not situation.settings.auto_modules:
        findings = [f._replace(severity=WARNING) for f in findings if f.code != "no-toolkit"]
    return Checked(scope, findings)


def _depends_on_torch(finding: Finding, situation: Situation) -> bool:
    is_about_old_torch = situation.torch is not None and finding.code in _TORCH_MISMATCHES
    return finding.code in _TORCH_MAY_MEND or is_about_old_torch


def _named(packages: Sequence[str], situation: Situation) -> list[Subject]:
    found = []
    for name in packages:
        is_folder = Path(name).is_dir()
        if not is_folder and name.startswith((".", "/")):
            raise UserError(f"there is no folder {name}", "name a package, or a source tree")
        item = parse_wanted(str(Path(name).absolute()) if is_folder else name)
        known = subjects.from_wanted([item], situation)
        if not known and item.folder:
            known = [subjects.from_tree(item.folder, situation)]
        found += known or [Subject(name, None, None, True, ("cuda",))]
    return found
