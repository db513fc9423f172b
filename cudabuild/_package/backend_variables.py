"""The variables of a back end's process, as against those that we gave the installer."""

from __future__ import annotations

import re

from .._core.process import Environ, path_entries
from .._frontends.installer_cache import is_isolated_environment

# What an installer, or we, set in a back end's process to no effect on its wheel.
_INSTALLERS_OWN = re.compile(
    r"(PIP|UV|PEP517|_PYPROJECT_HOOKS|_PIP|CUDABUILD)_.*|PYTHON(PATH|IOENCODING|NOUSERSITE)"
    r"|PATH|VIRTUAL_ENV|TMPDIR|LC_CTYPE|CMAKE_BUILD_PARALLEL_LEVEL|PWD|OLDPWD|SHLVL|_"
)


def added_variables(of_backend: Environ, of_command: Environ) -> dict[str, str]:
    """Give those that the installer has set for one build, as uv's extra-build-variables."""
    return {
        name: value
        for name, value in of_backend.items()
        if value != of_command.get(name) and not _INSTALLERS_OWN.fullmatch(name)
    }


def as_if_exported(of_user: Environ, of_backend: Environ, of_command: Environ) -> dict[str, str]:
    """Give the user's variables with those added. They decide the spec, and so the wheel's key."""
    environ = {**of_user, **added_variables(of_backend, of_command)}
    usual = [*path_entries("PATH", of_command), f"{of_backend.get('VIRTUAL_ENV')}/bin"]
    added = [
        folder
        for folder in path_entries("PATH", of_backend)
        if folder not in usual and not is_isolated_environment(folder)
    ]
    if added:
        environ["PATH"] = ":".join([*added, *path_entries("PATH", of_user)])
    return environ


def for_build(of_backend: Environ, of_command: Environ, is_isolated: bool) -> dict[str, str]:
    """Give the variables on which a package's build starts, without the hook's."""
    environ = {**of_command, **added_variables(of_backend, of_command)}
    # The installer puts its environment's programs first, but the view's shims must be.
    path = [*path_entries("PATH", of_command)[:1], *path_entries("PATH", of_backend)]
    environ["PATH"] = ":".join(dict.fromkeys(path))
    if is_isolated:
        environ["PYTHONPATH"] = of_backend.get("PYTHONPATH", "")
    return environ
