"""Commands that install something, with an installer that the user has."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from .._core.fix import Fix
from .._model import Environ, Target
from .._survey.command import Command, Kind
from .._survey.installed import distributions
from .._survey.programs import which
from .._survey.request import Request

_WHERE_TO_INSTALL = ("--user", "--break-system-packages")


class PythonInstaller(NamedTuple):
    words: tuple[str, ...]  # up to the requirements
    is_uv: bool
    index_options: tuple[str, ...]  # the user's own
    edits_project: bool = False

    def install(self, *requirements: str, index_url: str = "", reinstall: str = "") -> Fix:
        """`reinstall` names a package to replace, whatever version of it is there."""
        index = self.index_options
        if index_url and "--no-index" not in index:
            if self.edits_project:  # `uv add --index` would ask it for every package
                return Fix.advice(
                    f"in pyproject.toml, take {' '.join(requirements)} from {index_url}: "
                    "name it in [tool.uv.sources], as an index with explicit = true"
                )
            index = ("--index-url", index_url)
        force = []
        if reinstall and self.is_uv:
            force = [f"--reinstall-package={reinstall}", f"--upgrade-package={reinstall}"]
        elif reinstall:
            force = ["--force-reinstall"]
        return Fix.run(*self.words, *force, *requirements, *index)


def find_python_installer(
    target: Target | None, command: Command, request: Request, environ: Environ
) -> PythonInstaller:
    """uv if the user runs it; else the target's pip; else uv; else cudabuild's own pip."""
    python = str(target.python) if target else "python"
    index = tuple(request.index_options)
    if command.kind is Kind.UV_PROJECT:  # `uv sync` removes what the project does not list
        return PythonInstaller((*command.head[:-1], "add"), True, index, edits_project=True)
    place = [option for option in _WHERE_TO_INSTALL if request.has(option)]
    if command.program == "uv":
        uv = (command.argv[0], "pip", "install", "--python", python, *place)
        return PythonInstaller(uv, True, index)
    if target is None or "pip" in distributions(target.path):
        return PythonInstaller((python, "-m", "pip", "install", *place), False, index)
    if which("uv", environ) and not index:
        return PythonInstaller(("uv", "pip", "install", "--python", python), True, ())
    ours = (sys.executable, "-m", "pip", "--python", python, "install", *place)
    return PythonInstaller(ours, False, index)


class CondaInstall(NamedTuple):
    fix: Fix
    prefix: Path
    is_searched: bool  # cudabuild looks for components in that prefix by itself


def conda_install(
    specs: Sequence[str], target: Target | None, environ: Environ, spare: Path
) -> CondaInstall | None:
    """Into the user's conda environment, or else a new one at `spare`. None without conda."""
    prefixes = [target.prefix, target.base_prefix] if target else []
    prefixes += [Path(name) for name in [environ.get("CONDA_PREFIX")] if name]
    prefix = next((folder for folder in prefixes if (folder / "conda-meta").is_dir()), None)
    conda = _find_conda(environ)
    if conda is None or prefix is None:
        return conda_create(specs, environ, spare)
    fix = Fix.run(conda, "install", "-p", str(prefix), "-c", "conda-forge", *specs)
    return CondaInstall(fix, prefix, is_searched=True)


def conda_create(specs: Sequence[str], environ: Environ, prefix: Path) -> CondaInstall | None:
    conda = _find_conda(environ)
    if conda is None:
        return None
    fix = Fix.run(conda, "create", "-y", "-p", str(prefix), "-c", "conda-forge", *specs)
    return CondaInstall(fix, prefix, is_searched=False)


def _find_conda(environ: Environ) -> str | None:
    on_path = [name for name in ("conda", "mamba", "micromamba") if which(name, environ)]
    # In an activated shell they are functions, and these variables name the programs.
    named = [environ.get(variable, "") for variable in ("CONDA_EXE", "MAMBA_EXE")]
    return next((name for name in (*on_path, *named) if name and which(name, environ)), None)
