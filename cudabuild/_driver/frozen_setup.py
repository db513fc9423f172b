"""Come as near as this machine allows to the modules and architectures of a frozen build."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from .._core.archs import Arch, format_archs, parse_archs, uncovered
from .._core.errors import UserError
from .._core.finding import errors
from .._core.origin import Source
from .._core.process import Environ, path_entries
from .._core.versions import format_version
from .._host import modules
from .._host.python import TargetPython
from .._package.frozen import Setup
from .._toolchain.cuda.fetch import will_fetch_toolkit
from .freezing import setup_of
from .survey import Call, Survey, survey_and_check

_log = logging.getLogger(__name__)


class Nearest(NamedTuple):
    survey: Survey  # its call has the environment in which the modules are loaded
    setup: Setup
    options: list[str]  # of cudabuild, for a build in that environment
    loaded: list[str]  # the modules that the user's shell does not have
    differences: list[str]


def find_nearest(wanted: Setup, call: Call, python: TargetPython) -> Nearest:
    environ, differences = _load(wanted.modules, call)
    # A module may bring another Python, but the target stays, and its programs come first.
    before, path = call.environ, path_entries("PATH", environ)
    if python.is_venv and (own := f"{python.prefix}/bin") in path:
        environ = {**environ, "PATH": ":".join(dict.fromkeys([own, *path]))}
    call = _with_settings(call._replace(environ=environ), python=str(python.executable))
    survey, options = survey_and_check(call), []
    is_lacking = differences or survey.toolchain.cuda is None or errors(survey.findings)
    if is_lacking and "auto_modules" not in {*call.config.origins, *call.config.locks}:
        survey, options = (
            survey_and_check(_with_settings(call, auto_modules=True)),
            ["--auto-modules"],
        )
    setup, torch = setup_of(survey), survey.toolchain.torch
    if torch and will_fetch_toolkit(survey.toolchain, call.settings):
        setup = setup._replace(toolchain={**setup.toolchain, "cuda": format_version(torch.cuda)})
    archs, why_other = _choose_archs(wanted, survey)
    listed = tuple(arch.for_torch for arch in archs)
    # The same list, and chosen in the same way: else a cached wheel would not serve.
    is_as_frozen = listed == wanted.archs and wanted.archs_stated and not setup.archs_stated
    if listed != setup.archs or (is_as_frozen and not _is_users_choice(survey)):
        options.append(f"--arch={','.join(listed)}")
    differences += [*_other_versions(wanted, setup), *why_other]
    was_loaded = modules.loaded_names(before)
    loaded = [name for name in modules.loaded_names(survey.call.environ) if name not in was_loaded]
    return Nearest(survey, setup._replace(archs=listed), options, loaded, differences)


def _with_settings(call: Call, **changes: Any) -> Call:
    return call._replace(config=call.config._replace(settings=replace(call.settings, **changes)))


def _family(module: str) -> str:
    return module.rpartition("/")[0] or module


def _load(names: tuple[str, ...], call: Call) -> tuple[Environ, list[str]]:
    """Give the environment with those that can be had, and a line for each of the others."""
    environ, differences = call.environ, []
    users = {family for name in call.settings.module for family in (name, _family(name))}
    for name in names:
        loaded = modules.loaded_names(environ)
        if name in loaded:
            continue
        if _family(name) in users:
            differences.append(f"the module {name} gives way to your own choice")
            continue
        rival = next((other for other in loaded if _family(other) == _family(name)), None)
        try:
            changed, said = modules.change(
                ["swap", rival, name] if rival else ["load", name], environ
            )
        except UserError as error:  # there is no module system
            changed, said = None, error.cause
        if changed and name in modules.loaded_names(changed):
            environ = changed
        else:
            _log.debug("cannot load %s: %s", name, said)
            differences.append(f"the module {name} cannot be loaded here")
    return environ, differences


def _other_versions(wanted: Setup, here: Setup) -> Iterator[str]:
    for name, version in wanted.toolchain.items():
        if here.toolchain.get(name) != version:
            yield f"{name} was {version}, and here is {here.toolchain.get(name, 'none')}"


def _is_users_choice(survey: Survey) -> bool:
    chosen, call = survey.toolchain.architectures, survey.call
    is_named = chosen.stated and chosen.origin.source is not Source.SITE_FILE
    return is_named or "arch" in call.config.locks


def _choose_archs(wanted: Setup, survey: Survey) -> tuple[tuple[Arch, ...], list[str]]:
    """Keep the frozen ones, unless the user names others or no GPU here could run them."""
    here, nvcc = survey.toolchain.architectures, survey.toolchain.nvcc
    frozen = parse_archs(" ".join(wanted.archs))
    if not frozen or frozen == here.archs:
        return here.archs, []
    buildable = tuple(
        a for a in frozen if not nvcc or a.number in (nvcc.architectures or [a.number])
    )
    codes = [code for arch in buildable for code in arch.codes]
    unserved = uncovered(here.gpus, codes) if here.known else []
    was = f"the architectures were {format_archs(frozen)}"
    if _is_users_choice(survey) or not buildable or len(unserved) == len(here.gpus):
        return here.archs, [f"{was}, and here are {format_archs(here.archs)} ({here.origin})"]
    differences = []
    if buildable != frozen:
        differences.append(f"{was}, of which this nvcc knows {format_archs(buildable)}")
    if unserved:
        differences.append(f"{was}, so it will not run on {format_archs(unserved)} ({here.origin})")
    return buildable, differences
