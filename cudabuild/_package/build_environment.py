"""Give one source package its build requirements, in a folder of its own."""

from __future__ import annotations

import logging
import os
import shutil
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from .._core.errors import UserError
from .._core.files import Table
from .._core.own_files import RUNTIME_FOLDER
from .._core.process import Environ, path_entries, run_and_capture
from .._core.requirements import (
    applies,
    canonical_name,
    parse_requirement,
    requirement_name,
    satisfies,
)
from .._core.versions import format_version, parse_version
from .._frontends.installer import SLOW_SECONDS, Installer
from .._frontends.request import Request
from .._host.installed import find_distribution
from .._host.python import TargetPython
from .._runtime.protocol import HOOK_VARIABLE, HookSettings, encode
from .source import Source
from .spec import BuildSpec

if TYPE_CHECKING:
    from packaging.requirements import Requirement

_log = logging.getLogger(__name__)
_FIRST_SETUPTOOLS_WITH_BDIST_WHEEL = (70, 1)


def hook_variables(environ: Environ, settings: HookSettings) -> dict[str, str]:
    """Give the variables that put the hook into every Python that a command starts."""
    inherited = [] if settings.isolate else path_entries("PYTHONPATH", environ)
    return {
        "PYTHONPATH": ":".join(dict.fromkeys([str(RUNTIME_FOLDER / "hook"), *inherited])),
        HOOK_VARIABLE: encode(settings).decode().strip(),
    }


def forced_rebuild(folder: Path, environ: Environ) -> dict[str, str]:
    """setuptools would keep a build/ folder's binary that was made for another torch or GPU."""
    if "DIST_EXTRA_CONFIG" in environ:
        return {}
    path = folder / "force.cfg"
    path.write_text("[build_ext]\nforce = 1\n")
    return {"DIST_EXTRA_CONFIG": str(path)}


def unsatisfied(
    requirements: Iterable[str], python: TargetPython, path: Sequence[Path]
) -> list[Requirement]:
    missing = []
    for text in requirements:
        requirement = parse_requirement(text)
        if requirement is None:
            raise UserError(f"bad build requirement {text!r}", "mend the package")
        present = find_distribution(canonical_name(requirement.name), path)
        # Only its release counts, so that a container's 2.6.0a0 satisfies >=2.6.
        release = format_version(parse_version(present.version)) if present else ""
        is_there = release and satisfies(release, str(requirement.specifier))
        if applies(requirement, python.markers) and not is_there:
            missing.append(requirement)
    return missing


class BuildEnvironment:
    """An extension sees the target, and gets only what that lacks.

    An ordinary package that the installer could not be made to isolate sees this folder alone.
    """

    def __init__(
        self,
        spec: BuildSpec,
        source: Source,
        installer: Installer,
        request: Request,
        env: Environ,
        folder: Path,
    ) -> None:
        assert spec.toolchain.python is not None
        self.notes: list[str] = []
        self.requirements: list[str] = []
        self._spec = spec
        self._source = source
        self._python = spec.toolchain.python
        self._installer = installer
        self._request = request
        self._env = env
        self._folder = folder
        self._completed: set[str] = set()

    def variables(self) -> dict[str, str]:
        settings = HookSettings(
            python=str(self._python.prefix), overlay=str(self._folder), isolate=self._spec.isolated
        )
        # The view stays first, or a ninja among the build requirements would hide its shim.
        view_bin, *rest = path_entries("PATH", self._env)
        path = ":".join([view_bin, f"{self._folder}/bin", *rest])
        return {**hook_variables(self._env, settings), "PATH": path}

    def fill(self, editable: bool = False) -> None:
        """Install the requirements that the files name."""
        self._folder.mkdir(exist_ok=True)
        wanted = list(self._spec.requirements)
        if self._is_setuptools_extension:
            wanted += self._setuptools_needs(editable)
        self._add(wanted)

    def complete(self, kind: str, config: Table) -> None:
        """Add those that the back end names for a `wheel`, an `editable` or an `sdist`."""
        # Asking setuptools would run setup.py, and import torch, once more.
        if kind not in self._completed and not self._is_setuptools_extension:
            self._completed.add(kind)
            self._add(self._requirements_of_backend(kind, config))

    @property
    def _is_setuptools_extension(self) -> bool:
        return self._source.backend.startswith("setuptools") and not self._spec.isolated

    def _setuptools_needs(self, editable: bool) -> list[str]:
        needs = ["setuptools>=64"] if editable else []  # the first with PEP 660
        present = find_distribution("setuptools", self._python.path)
        if present and parse_version(present.version) < _FIRST_SETUPTOOLS_WITH_BDIST_WHEEL:
            needs.append("wheel")
        return needs

    def _add(self, more: list[str]) -> None:
        """Install all anew: a second install into the folder would wipe the first's programs."""
        self.requirements += more
        beside = not self._spec.isolated
        path = [self._folder, *self._python.path] if beside else [self._folder]
        if not unsatisfied(self._constrained(more), self._python, path):
            return
        wanted = self._lacking_in_target(self.requirements) if beside else self.requirements
        if wanted:
            shutil.rmtree(self._folder)
            self._folder.mkdir()
            self._installer.install_into(
                self._folder,
                wanted,
                self._env,
                beside_target=beside,
                build=self._request,
                tree=self._source.folder,
            )

    def _constrained(self, wanted: list[str]) -> list[str]:
        """Add the build constraints that are on any of these."""
        names = {requirement_name(text) for text in wanted}
        lines = filter(parse_requirement, self._request.build_constraints)
        return [*wanted, *(line for line in lines if requirement_name(line) in names)]

    def _lacking_in_target(self, wanted: list[str]) -> list[str]:
        name, torch = self._spec.name, self._spec.toolchain.torch
        missing = unsatisfied(self._constrained(wanted), self._python, self._python.path)
        for requirement in missing:
            if requirement.name == "torch" and requirement.specifier and torch:
                self.notes.append(
                    f"{name} asks for {requirement} to build; "
                    f"it gets the installed {torch.version}, which it will run with"
                )
        names = {canonical_name(item.name) for item in missing} - {"torch", "ninja"}
        lacking = list(dict.fromkeys(text for text in wanted if requirement_name(text) in names))
        if lacking:
            self.notes.append(f"for {name}'s build only: {', '.join(lacking)}")
        return lacking

    def _requirements_of_backend(self, kind: str, config: Table) -> list[str]:
        import pyproject_hooks

        def run(
            cmd: Sequence[str],
            cwd: str | None = None,
            extra_environ: Mapping[str, str] | None = None,
        ) -> None:
            env = {**self._env, **self.variables(), **(extra_environ or {})}
            if run_and_capture(cmd, env, SLOW_SECONDS, self._source.folder).status:
                raise ChildProcessError("the back end failed")

        folder, source = str(self._source.folder), self._source
        try:
            backend_path = [os.path.relpath(entry, folder) for entry in source.backend_path]
            backend = pyproject_hooks.BuildBackendHookCaller(
                folder, source.backend, backend_path, run, str(self._python.executable)
            )
            with warnings.catch_warnings():  # pyproject_hooks repeats the back end's as ours
                warnings.simplefilter("ignore")
                return list(getattr(backend, f"get_requires_for_build_{kind}")(config or None))
        except (ChildProcessError, ValueError, pyproject_hooks.BackendUnavailable) as error:
            # The next hook will fail too, and the installer shows its output.
            _log.debug("%s named no further requirements: %s", source.backend, error)
            return []
