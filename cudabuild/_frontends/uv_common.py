"""What all of uv's commands share: their project, its build settings, their Python and cache."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING

from .._core.files import Table, read_start, read_toml
from .._core.process import Environ, is_on, run_and_capture
from .._core.requirements import canonical_name
from .._host.python import interpreter_at
from .install_command import without_isolation
from .installer import Installer, Uv
from .options import Options
from .protocol import CommandFacts, Frontend
from .request import ALL_PACKAGES, Request

if TYPE_CHECKING:
    from contextlib import AbstractContextManager

    from .installer_cache import CacheView


def find_project(options: Options, cwd: Path) -> Path | None:
    start = cwd / (options.last("--directory") or "") / (options.last("--project") or "")
    start = Path(os.path.abspath(start))
    return next((f for f in (start, *start.parents) if (f / "pyproject.toml").is_file()), None)


def find_workspace(project: Path) -> Path:
    for folder in (project, *project.parents):
        if "tool.uv.workspace" in read_start(folder / "pyproject.toml"):
            return folder
    return project


def _project_settings(project: Path | None) -> Table:
    path = find_workspace(project) / "pyproject.toml" if project else None
    if path is None or "tool.uv" not in read_start(path):
        return {}
    settings: Table = read_toml(path).get("tool", {}).get("uv", {})
    return settings


class UvCommand(Frontend):
    program: tuple[str, ...]  # `uv`, or `python -m uv`
    options: Options
    index_options: Options

    def with_build_settings(self, request: Request, environ: Environ, cwd: Path) -> Request:
        """Add what the options and the project's [tool.uv] say of builds, for the hook."""
        settings = _project_settings(find_project(self.options, cwd))
        unisolated = set(without_isolation(self.options, environ))
        unisolated.update(map(canonical_name, settings.get("no-build-isolation-package", [])))
        if settings.get("no-build-isolation"):
            unisolated.add(ALL_PACKAGES)
        extra = {
            canonical_name(name): tuple(
                item if isinstance(item, str) else item["requirement"] for item in items
            )
            for name, items in settings.get("extra-build-dependencies", {}).items()
        }
        return request._replace(unisolated=frozenset(unisolated), extra_build_requirements=extra)

    def find_python(self, environ: Environ) -> Path | None:
        named = self.options.last("--python") or environ.get("UV_PYTHON")
        if named and ("/" in named or os.path.isdir(named)):
            return interpreter_at(named, environ)
        question = [*self.program, "python", "find", "--no-project"]
        if self.options.has("--system") or is_on("UV_SYSTEM_PYTHON", environ):
            question.append("--system")
        if named:
            question.append(named)
        result = run_and_capture(question, environ)
        return Path(result.stdout.strip()) if result.status == 0 else None

    def installer(self, facts: CommandFacts) -> Installer:
        python, torch, environ = facts.python, facts.torch, facts.environ
        return Uv(self.program, python, torch, environ, self.options, self.index_options)

    def cache_view(
        self, facts: CommandFacts, scratch: Path
    ) -> AbstractContextManager[CacheView | None]:
        from .installer_cache import view_of_uv_cache

        return view_of_uv_cache(self.program, self.options, facts.environ, scratch)
