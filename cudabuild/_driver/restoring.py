"""Plan the installs that make a frozen file's extensions again, and compare what they made."""

from __future__ import annotations

import os
import shlex
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from .._core.errors import UserError
from .._core.fix import Fix
from .._core.fix_text import render
from .._core.process import Environ
from .._core.requirements import canonical_name, path_of_url
from .._core.settings import Settings
from .._frontends.frozen_install import extension_options, plain_install
from .._frontends.reinstall import by_name_from_source
from .._host.installed import Distribution, list_distributions
from .._host.python import TargetPython
from .._package.frozen import Extension
from .._package.plain_values import is_plain_config_setting, is_plain_variable
from .._package.provenance import SWITCHES
from .freezing import describe_extension
from .frozen_setup import Nearest, find_nearest
from .survey import Call, Survey, survey


class Install(NamedTuple):
    extension: Extension
    nearest: Nearest
    variables: Mapping[str, str]  # those of the file that are applied
    options: list[str]  # of cudabuild
    command: list[str]  # empty if the extension is there already
    differences: list[str]
    obstacles: list[UserError]

    @property
    def python(self) -> TargetPython:
        python = self.nearest.survey.toolchain.python
        assert python is not None
        return python

    @property
    def environ(self) -> Environ:
        return {**self.nearest.survey.call.environ, **self.variables}


def plan_installs(extensions: Sequence[Extension], call: Call) -> list[Install]:
    """Nothing is installed or built; modules are loaded only in copies of the environment."""
    python = survey(call).toolchain.python
    if python is None:
        raise UserError("there is no Python on PATH", "activate the environment, or give --python")
    setups = {repr(extension.setup): extension.setup for extension in extensions}
    nearest = {key: find_nearest(setup, call, python) for key, setup in setups.items()}
    return [_plan_install(one, nearest[repr(one.setup)]) for one in extensions]


def torch_command(installs: Sequence[Install]) -> list[str]:
    """Give the install of the frozen torch, if there is none. One that is there always stays."""
    for install in reversed(installs):
        version = install.extension.setup.toolchain.get("torch", "").partition("+")[0]
        if version.replace(".", "").isalnum() and install.nearest.survey.toolchain.torch is None:
            return [*plain_install(install.python, install.environ), f"torch=={version}"]
    return []


def _plan_install(extension: Extension, nearest: Nearest) -> Install:
    call, python = nearest.survey.call, nearest.survey.toolchain.python
    assert python is not None
    environ, name = call.environ, extension.name
    differences = [
        f"{name}: {variable} was {value!r}, and yours is {environ[variable]!r}"
        for variable, value in extension.variables.items()
        if environ.get(variable, value) != value
    ]
    unset = {n: value for n, value in extension.variables.items() if n not in environ}
    applied = {n: value for n, value in unset.items() if is_plain_variable(n, value, environ)}
    options = list(nearest.options)
    for setting, is_on in extension.settings.items():
        if setting not in _users_switches(call):
            options.append(_flag(setting, is_on))
    for setting, is_on in _users_switches(call).items():
        if is_on != extension.settings.get(setting, getattr(Settings(), setting)):
            flags = _flag(setting, not is_on), _flag(setting, is_on)
            differences.append(f"{name} was built with {flags[0]}, and you have {flags[1]}")
    present = list_distributions(python.path).get(name)
    command = [
        *plain_install(python, environ),
        *extension_options(extension.config_settings, replaces=present is not None),
        *_source_words(extension),
    ]
    install = Install(extension, nearest, applied, options, command, differences, [])
    if present and _is_the_same(present, install):
        return install._replace(command=[])
    withheld = {n: value for n, value in unset.items() if n not in applied}
    return install._replace(obstacles=list(_obstacles(install, withheld)))


def _users_switches(call: Call) -> dict[str, bool]:
    chosen = {*call.config.origins, *call.config.locks}
    return {setting: getattr(call.settings, setting) for setting in SWITCHES if setting in chosen}


def _flag(setting: str, is_on: bool) -> str:
    return f"--{'' if is_on else 'no-'}{setting.replace('_', '-')}"


def is_from_folder(extension: Extension) -> bool:
    """Then nothing tells whether its source is still the one that was frozen."""
    path = _local_path(extension)
    return path is not None and os.path.isdir(path) and not extension.commit


def _source_words(extension: Extension) -> list[str]:
    if extension.editable:
        return ["-e", str(_local_path(extension))]
    if extension.url:
        return [f"{extension.name} @ {extension.url}"]
    named = Distribution(extension.name, extension.version, Path())
    return [*extension.found_with, *by_name_from_source(named)]


def _local_path(extension: Extension) -> Path | None:
    if not extension.source.startswith(("file:", "git+file:")):
        return None
    path = Path(path_of_url(extension.source))
    return path / extension.subdirectory if os.path.isdir(path) and not extension.commit else path


def _obstacles(install: Install, withheld: Mapping[str, str]) -> Iterator[UserError]:
    extension, call = install.extension, install.nearest.survey.call
    name, invocation = extension.name, call.console.invocation
    if withheld:
        listed = shlex.join(f"{variable}={value}" for variable, value in withheld.items())
        cause = (
            f"{name} was built with {listed}. That may name a program or a place, so no file "
            "can set it: take it out of the file, or set it yourself if you trust it"
        )
        yield UserError(cause, render(Fix.again(variables=withheld), invocation)[0])
    for key, values in extension.config_settings.items():
        if not all(is_plain_config_setting(key, value, call.environ) for value in values):
            cause = (
                f"{name} was built with the config setting {key}={' '.join(values)}. That may "
                "run a program, so no file can set it: install it yourself if you trust it"
            )
            fix = Fix.cudabuild(*install.command, variables=install.variables)
            yield UserError(cause, render(fix, invocation)[0])
    path, own_copy = _local_path(extension), "copy it, and put that path after `source =`"
    if path and not os.access(path, os.R_OK):
        yield UserError(f"cannot read {path}, which is the source of {name}", own_copy)
    elif path and path.is_dir() and not extension.commit and path.stat().st_uid != os.geteuid():
        yield UserError(f"{name} would be built inside {path}, which is not yours", own_copy)


def _installed(package: Distribution, found: Survey) -> Extension | None:
    try:
        return describe_extension(package, found) if package.stamp else None
    except UserError:
        return None


def _is_the_same(package: Distribution, install: Install) -> bool:
    """A folder may have been edited since, so it never is."""
    wanted, here = install.extension, install.nearest.setup
    present = _installed(package, install.nearest.survey)
    if present is None or is_from_folder(wanted):
        return False
    switches = {**wanted.settings, **_users_switches(install.nearest.survey.call)}
    settings = {name: on for name, on in switches.items() if on != getattr(Settings(), name)}
    variables = {name: install.environ.get(name, v) for name, v in wanted.variables.items()}
    return (
        (present.version, present.url) == (wanted.version, wanted.url)
        and present.source_digest == (wanted.source_digest or present.source_digest)
        and (present.variables, present.settings) == (variables, settings)
        and present.config_settings == wanted.config_settings
        and present.setup.archs == here.archs
        and present.setup.toolchain.items() <= here.toolchain.items()
    )


def compare_result(install: Install) -> Iterator[str]:
    """Say what only the build could show."""
    wanted, name = install.extension, install.extension.name
    package = list_distributions(install.python.path).get(name)
    made = package and _installed(package, install.nearest.survey)
    if not made:
        yield f"{name}: cudabuild has not built what was installed, so it cannot be compared"
        return
    if made.version != wanted.version:
        yield f"{name}: the version was {wanted.version}, and here is {made.version}"
    if made.source_digest and wanted.source_digest not in ("", made.source_digest):
        yield f"{name}: the index has given another source than the one that was frozen"
    for variable in sorted(made.variables.keys() - wanted.variables.keys()):
        yield f"{name}: its build has also read your {variable}"
    for repair in sorted({*made.repairs} ^ {*wanted.repairs}):
        where = "here" if repair in made.repairs else "in the frozen build"
        yield f"{name}: only {where}: {repair}"


def missing_requirements(installs: Sequence[Install]) -> list[str]:
    """Give what the extensions need to run, and the environment has no release of."""
    missing = []
    for install in installs:
        present = list_distributions(install.python.path)
        if package := present.get(install.extension.name):
            for requirement in package.requirements(install.python.markers):
                if canonical_name(requirement.name) not in present:
                    missing.append(f"{requirement.name}{requirement.specifier}")
    return list(dict.fromkeys(missing))
