"""Give one source package its build requirements, in a folder of its own."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from .._core.errors import UserError
from .._core.own_files import RUNTIME_FOLDER
from .._core.process import Environ, path_entries, run_and_capture
from .._core.requirements import applies, canonical_name, parse_requirement, satisfies
from .._core.versions import format_version, parse_version
from .._frontends.installer import SLOW_SECONDS, Installer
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


def unsatisfied(requirements: Iterable[str], python: TargetPython) -> list[Requirement]:
    missing = []
    for text in requirements:
        requirement = parse_requirement(text)
        if requirement is None:
            raise UserError(f"bad build requirement {text!r}", "mend the package")
        present = find_distribution(canonical_name(requirement.name), python.path)
        # Only its release counts, so that a container's 2.6.0a0 satisfies >=2.6.
        release = format_version(parse_version(present.version)) if present else ""
        is_there = release and satisfies(release, str(requirement.specifier))
        if applies(requirement, python.markers) and not is_there:
            missing.append(requirement)
    return missing


class BuildEnvironment:
    """An extension sees the target, and gets only what that lacks. Others see this folder alone."""

    def __init__(
        self, spec: BuildSpec, source: Source, installer: Installer, env: Environ, folder: Path
    ) -> None:
        assert spec.toolchain.python is not None
        self.notes: list[str] = []
        self._spec = spec
        self._source = source
        self._python = spec.toolchain.python
        self._installer = installer
        self._env = env
        self._folder = folder

    def variables(self) -> dict[str, str]:
        settings = HookSettings(
            python=str(self._python.prefix), overlay=str(self._folder), isolate=self._spec.isolated
        )
        # The view stays first, or a ninja among the build requirements would hide its shim.
        view_bin, *rest = path_entries("PATH", self._env)
        path = ":".join([view_bin, f"{self._folder}/bin", *rest])
        return {**hook_variables(self._env, settings), "PATH": path}

    def fill(self, editable: bool = False) -> list[str]:
        """Install and give all requirements, also those that the back end names when asked."""
        self._folder.mkdir(exist_ok=True)
        wanted = list(self._spec.requirements)
        if self._source.backend.startswith("setuptools") and not self._spec.isolated:
            # Asking would run setup.py, and import torch, once more.
            wanted += self._setuptools_needs(editable)
            self._install(wanted)
            return wanted
        self._install(wanted)
        more = self._requirements_of_backend(editable)
        self._install(more)
        return wanted + more

    def _setuptools_needs(self, editable: bool) -> list[str]:
        needs = ["setuptools>=64"] if editable else []  # the first with PEP 660
        present = find_distribution("setuptools", self._python.path)
        if present and parse_version(present.version) < _FIRST_SETUPTOOLS_WITH_BDIST_WHEEL:
            needs.append("wheel")
        return needs

    def _install(self, wanted: list[str]) -> None:
        if not self._spec.isolated:
            wanted = self._lacking_in_target(wanted)
        if wanted:
            beside = not self._spec.isolated
            self._installer.install_into(self._folder, wanted, self._env, beside_target=beside)

    def _lacking_in_target(self, wanted: list[str]) -> list[str]:
        name, torch = self._spec.name, self._spec.toolchain.torch
        missing = unsatisfied(wanted, self._python)
        for requirement in missing:
            if requirement.name == "torch" and requirement.specifier and torch:
                self.notes.append(
                    f"{name} asks for {requirement} to build; "
                    f"it gets the installed {torch.version}, which it will run with"
                )
        lacking = [str(item) for item in missing if item.name not in ("torch", "ninja")]
        if lacking:
            self.notes.append(f"for {name}'s build only: {', '.join(lacking)}")
        return lacking

    def _requirements_of_backend(self, editable: bool) -> list[str]:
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
            if editable:
                return list(backend.get_requires_for_build_editable())
            return list(backend.get_requires_for_build_wheel())
        except (ChildProcessError, ValueError, pyproject_hooks.BackendUnavailable) as error:
            # The next hook will fail too, and the installer shows its output.
            _log.debug("%s named no further requirements: %s", source.backend, error)
            return []
