"""The steps of a build.

An installer's isolation switch covers the whole call. So we turn it off there, and our hook gives
each source package what it should have: an ordinary one an isolated environment of its own, a
torch extension the installed torch. The installer keeps all resolving and hash checking.
"""

from __future__ import annotations

import os
from collections.abc import Collection
from enum import Enum
from typing import NamedTuple

from .._check.libraries import will_fetch_toolkit
from .._check.scope import Scope
from .._survey.command import INSTALLERS, Kind, project_folder, uv_option_count, workspace_folder
from .._survey.installed import distributions
from .._survey.request import split_options
from .._survey.situation import Situation
from .._versions import dotted, numbers
from . import arguments
from .view import View

PIN_FILE = "<keep-torch.txt>"  # stands for a file that is written when the step runs
NO_TORCH = 'torch ; sys_platform == "none"'  # as an override, uv then installs none
_ELSEWHERE = ("-t", "--target", "--prefix", "--root", "--dry-run", "--script", "--no-sync")
_ONLY_FOR_UV_RUN = (
    "-w --with --with-editable --with-requirements --env-file --no-env-file --exact".split()
)
_PIP_WITHOUT_LEGACY_BUILDS = (25, 3)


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


def installs(situation: Situation) -> bool:
    """Does the command install into the target's own site-packages?"""
    command = situation.command
    if command.kind is Kind.UV_PROJECT:
        is_outside = situation.request.has("--no-project", "--isolated", *_ELSEWHERE)
        is_project = project_folder(command, situation.cwd) is not None
        return is_project and not is_outside and command.verb != "lock"
    is_install = command.kind in (Kind.PIP, Kind.UV_PIP) and command.verb in ("install", "sync")
    return is_install and not situation.request.has(*_ELSEWHERE)


def wheel_site(situation: Situation) -> str:
    """The site-packages that a wheel will lie in; or a path with nothing below it."""
    target = situation.target
    if target is None:
        return os.devnull
    lands_there = installs(situation) and not situation.request.has("--user")
    lands_there &= os.access(target.site, os.W_OK)
    is_known = lands_there or situation.command.makes_wheels
    return str(target.site.resolve()) if is_known else os.devnull


def may_change_torch(situation: Situation) -> bool:
    request, torch = situation.request, situation.torch
    named = request.named("torch")
    if not installs(situation):
        return False
    if situation.command.kind is Kind.UV_PROJECT:
        return True
    if named is None:
        return torch is None and not request.has("--no-deps") and situation.command.verb != "sync"
    if torch is None or named.location:
        return True
    from packaging.specifiers import InvalidSpecifier, SpecifierSet  # slow to import

    try:
        is_satisfied = SpecifierSet(named.specifier).contains(torch.pin, prereleases=True)
    except (InvalidSpecifier, ValueError):
        return True
    return not is_satisfied or request.has("-U", "--upgrade", "--force-reinstall", "--reinstall")


def plan_steps(scope: Scope, view: View, done: Collection[Action], notes: list[str]) -> list[Step]:
    situation, command = scope.situation, scope.situation.command
    steps = []
    project = project_folder(command, situation.cwd) if command.kind is Kind.UV_PROJECT else None
    if project and situation.target is None and Action.ENVIRONMENT not in done:
        python = [f"--python={value}" for value in situation.request.values("-p", "--python")]
        create = (command.argv[0], "venv", f"--directory={workspace_folder(project)}", *python)
        steps.append(Step(Action.ENVIRONMENT, "make the project's environment", create))
    if Action.TORCH not in done and may_change_torch(situation):
        steps.append(
            Step(Action.TORCH, "install the torch that the whole request resolves to, if any")
        )
    if Action.TOOLKIT not in done and will_fetch_toolkit(scope) and situation.torch:
        text = (
            f"get NVIDIA's CUDA {dotted(situation.torch.cuda)} compiler wheels: there is no toolkit"
        )
        steps.append(Step(Action.TOOLKIT, text))
    is_bare_run = (
        command.kind is Kind.UV_PROJECT and command.verb == "run" and not installs(situation)
    )
    if command.kind is Kind.PROGRAM or is_bare_run:
        return [Step(Action.LAUNCH, "run", command.argv)]
    if command.kind in INSTALLERS:
        return steps + _installer_steps(situation, Action.TORCH in done, notes)
    if command.kind is Kind.NONE:
        return steps
    argv = arguments.for_native(situation, scope.toolchain, scope.subjects, view, notes)
    return [*steps, Step(Action.BUILD, "build", tuple(argv))]


def isolation_switches(situation: Situation) -> list[str]:
    command = situation.command
    if command.verb == "build":
        return ["--no-isolation", "--skip-dependency-check"]
    switches = [] if situation.request.has("--no-build-isolation") else ["--no-build-isolation"]
    pip = distributions(situation.target.path).get("pip") if situation.target else None
    is_old = command.kind is Kind.PIP and pip and numbers(pip.version) < _PIP_WITHOUT_LEGACY_BUILDS
    if is_old and not situation.request.has("--no-use-pep517", "--use-pep517"):
        switches.append("--use-pep517")
    return switches


def torch_pin(situation: Situation) -> tuple[str, str]:
    """The option and the line of PIN_FILE that keep the installed torch; empty if none is due."""
    torch, target, command = situation.torch, situation.target, situation.command
    if not (torch and torch.pin and target) or command.verb not in ("install", "sync"):
        return "", ""
    if command.kind is Kind.UV_PIP and torch.folder.parent.resolve() != target.site.resolve():
        # uv sees only the environment's own packages, and would put a second torch in front.
        is_named = situation.request.named("torch")
        is_install = command.verb == "install" and not is_named
        return ("--override", NO_TORCH) if is_install else ("", "")
    if command.kind is Kind.UV_PROJECT or situation.request.named("torch"):
        return "", ""
    return "--constraint", f"torch=={torch.pin}"


def _installer_steps(situation: Situation, has_new_torch: bool, notes: list[str]) -> list[Step]:
    command, request = situation.command, situation.request
    switches = isolation_switches(situation)
    text = "build extensions against the installed torch and other packages in isolation"
    if command.kind is Kind.UV_PROJECT and command.verb == "run":
        own = command.arguments[: uv_option_count(command)]
        sync = (*command.head[:-1], "sync", *switches, *sync_options(own))
        run = (*command.head, "--no-sync", *command.arguments)
        return [Step(Action.BUILD, text, sync), Step(Action.LAUNCH, "run", run)]
    option, _ = torch_pin(situation)
    head = (*command.head, *switches, *([option, PIN_FILE] if option else []))
    words = arguments.with_usable_extras(situation, notes)
    force = [word for word in words if word in ("--force-reinstall", "--reinstall")]
    if force and (option or has_new_torch) and not request.has("--no-deps"):
        notes.append(f"{force[0]} is applied to the named packages only, so that torch stays")
        rest = [word for word in words if word not in force]
        return [
            Step(Action.BUILD, text, (*head, "--no-deps", *words)),
            Step(Action.BUILD, "install what they depend on", (*head, *rest)),
        ]
    return [Step(Action.BUILD, text, (*head, *words))]


def sync_options(run_options: tuple[str, ...]) -> list[str]:
    """Those options of `uv run` that shape the environment, as `uv sync` takes them."""
    options = split_options(run_options)
    kept = [word for name, _, words in options if name not in _ONLY_FOR_UV_RUN for word in words]
    return kept if "--exact" in run_options else ["--inexact", *kept]
