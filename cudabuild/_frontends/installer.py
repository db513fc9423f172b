"""Our own use of pip and uv: installs into a private folder, and the commands that we print."""

from __future__ import annotations

import importlib.util
import json
import re
import sys
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from .._core.errors import UserError
from .._core.files import read_start
from .._core.fix import Fix
from .._core.process import Environ, is_on, run_and_capture, which
from .._core.requirements import canonical_name
from .._core.versions import parse_version
from .._host.installed import direct_requirement, find_distribution
from .._host.python import TargetPython
from .._host.torch import Torch
from .options import Options
from .request import Request

NO_ISOLATION = "--no-build-isolation"
SLOW_SECONDS = 4 * 3600
NO_TORCH = 'torch ; sys_platform == "none"'  # as an override, it makes uv install none
_FIRST_PIP_TO_RESOLVE_WITHOUT_DOWNLOADS = (25, 3)
_WHERE_TO_INSTALL = ("--user", "--break-system-packages")
# These describe the user's install, and would misdirect one of ours into a private folder.
_NOT_FOR_OUR_INSTALLS = re.compile(
    r"(PIP|UV)_(TARGET|PREFIX|ROOT|USER|PYTHON|NO_DEPS|REQUIRE_HASHES|NO_BUILD_ISOLATION|REPORT"
    r"|REQUIREMENT|EDITABLE|FORCE_REINSTALL|IGNORE_INSTALLED|UPGRADE|CONFIG_SETTINGS|DRY_RUN)"
)


class Resolved(NamedTuple):
    """One entry of pip's installation report."""

    name: str
    version: str
    requires: Sequence[str]
    download: dict[str, Any]  # as in PEP 610
    is_direct: bool

    @property
    def pin(self) -> str:
        if self.is_direct:
            return direct_requirement(self.name, self.download)
        return f"{self.name}=={self.version}"


def read_report(text: str) -> list[Resolved]:
    try:
        items = json.loads(text)["install"]
    except (ValueError, KeyError):
        raise UserError("pip's report is cut short", "check free space in TMPDIR", 1) from None
    return [
        Resolved(
            canonical_name(item["metadata"]["name"]),
            item["metadata"]["version"],
            item["metadata"].get("requires_dist", []),
            item["download_info"],
            bool(item.get("is_direct")),
        )
        for item in items
    ]


def recent_pip(python: TargetPython) -> list[str]:
    """Give a pip that runs in the target: its own if that is recent, else ours."""
    own, ours = find_distribution("pip", python.path), importlib.util.find_spec("pip")
    is_recent = own and parse_version(own.version) >= _FIRST_PIP_TO_RESOLVE_WITHOUT_DOWNLOADS
    if ours and ours.origin and not is_recent:
        runner = Path(ours.origin).with_name("__pip-runner__.py")
        least = re.search(r"PYTHON_REQUIRES = \((\d+), (\d+)\)", read_start(runner))
        if least and python.version >= tuple(map(int, least.groups())):
            return [str(python.executable), str(runner)]
    return [str(python.executable), "-m", "pip"]


def without_constraints(environ: Environ) -> dict[str, str]:
    """Leave out those that are for the user's install, and not for build requirements."""
    return {
        n: v for n, v in environ.items() if not re.fullmatch("(PIP|UV)_(CONSTRAINT|OVERRIDE)", n)
    }


def private_install_environment(environ: Environ) -> dict[str, str]:
    kept = {name: v for name, v in environ.items() if not _NOT_FOR_OUR_INSTALLS.fullmatch(name)}
    return {**kept, "PIP_REQUIRE_VIRTUALENV": "0", "PIP_DISABLE_PIP_VERSION_CHECK": "1"}


class Installer(ABC):
    """pip or uv, for one target and with the user's own indexes."""

    name: str
    _passed_on: tuple[str, ...] = ("--no-cache-dir", "--cache-dir")

    def __init__(
        self,
        python: TargetPython | None,
        torch: Torch | None,
        environ: Environ,
        options: Options | None = None,
        index_options: Options | None = None,
    ) -> None:
        self._python = python
        self._executable = str(python.executable) if python else "python"
        self._torch = torch
        self._environ = environ
        self._options = options or Options()
        self._index_options = index_options or Options()

    def install_into(
        self,
        folder: Path,
        requirements: Sequence[str],
        environ: Environ,
        *,
        beside_target: bool = False,
        with_dependencies: bool = True,
        build: Request | None = None,
        tree: Path | None = None,
    ) -> None:
        """Install into a private folder. `beside_target`: it will see the target's packages.

        `build`: these are the build requirements of `tree`, under that request's settings.
        """
        environ = private_install_environment(environ)
        options = [*self._index_options.words, *self._options.only(*self._passed_on).words]
        if build:
            environ = without_constraints(environ)
            constraints = folder.with_name(f"{folder.name}-constraints.txt")
            constraints.write_text("".join(f"{line}\n" for line in build.build_constraints))
            options += [f"--constraint={file}" for file in (constraints, *build.remote_constraints)]
            options += self._format_options()
        if not with_dependencies:
            options.append("--no-deps")
        if beside_target:
            notes = folder.with_name(f"{folder.name}-torch.txt")
            options, requirements = self._leave_to_target(options, requirements, notes, environ)
        if requirements and build and tree:
            requirements = self._with_sources(requirements, build, tree, folder)
        if requirements:
            command = [*self._private_install(), "--target", str(folder), "--upgrade", *options]
            _run_install(command, requirements, environ)

    def _with_sources(
        self, requirements: Sequence[str], request: Request, tree: Path, folder: Path
    ) -> Sequence[str]:
        """Give the arguments that take these from where the installer would for this tree."""
        return requirements

    def install_fix(self, *requirements: str, index_url: str = "", reinstall: str = "") -> Fix:
        """Give the command for the user. `reinstall` names a package to replace in any case."""
        index = self._index_options.words
        # The user's own folders serve a first install, but would only repeat one that is wrong.
        if index_url and (reinstall or not self._index_options.has("--no-index")):
            index = ["--index-url", index_url]
        return Fix.run(*self._printed_install(reinstall), *requirements, *index)

    def index_words(self) -> list[str]:
        """Give the options that say where packages come from, the variables' included."""
        words = []
        for name in ("index-url", "default-index", "extra-index-url", "index", "find-links"):
            values = self._environ.get(f"{self.name}_{name}".upper().replace("-", "_"), "")
            words += [f"--{name}={value}" for value in re.findall(r"[^\s,]+", values)]
        if is_on(f"{self.name.upper()}_NO_INDEX", self._environ):
            words.append("--no-index")
        return [*words, *self._index_options.words]

    def _format_options(self) -> list[str]:
        """Give the options that choose between wheels and sdists."""
        chosen = self._options.only("--no-binary", "--only-binary")
        return [f"{option.name}={option.value or ':all:'}" for option in chosen]

    @abstractmethod
    def _private_install(self) -> list[str]: ...

    @abstractmethod
    def _leave_to_target(
        self, options: list[str], requirements: Sequence[str], notes: Path, environ: Environ
    ) -> tuple[list[str], Sequence[str]]:
        """Give the options and requirements that install no second torch."""

    @abstractmethod
    def _printed_install(self, reinstall: str) -> list[str]: ...


class Pip(Installer):
    name = "pip"

    def _private_install(self) -> list[str]:
        assert self._python is not None
        return [*recent_pip(self._python), "install", "--no-user", "--no-compile"]

    def _leave_to_target(
        self, options: list[str], requirements: Sequence[str], notes: Path, environ: Environ
    ) -> tuple[list[str], Sequence[str]]:
        notes.write_text(f"torch=={self._torch.pin}\n" if self._torch and self._torch.pin else "")
        dry_run = ["--dry-run", "-q", "--report=-", "--break-system-packages", f"-c{notes}"]
        report = _run_install([*self._private_install(), *dry_run, *options], requirements, environ)
        return [*options, "--no-deps"], [item.pin for item in read_report(report)]

    def _printed_install(self, reinstall: str) -> list[str]:
        """Give the target's pip; else uv; else cudabuild's own pip."""
        options = self._options.only(*_WHERE_TO_INSTALL).words
        if reinstall:
            options.append("--force-reinstall")
        if self._python is None or find_distribution("pip", self._python.path):
            return [self._executable, "-m", "pip", "install", *options]
        if which("uv", self._environ) and not self._index_options:
            return Uv(("uv",), self._python, self._torch, self._environ)._printed_install(reinstall)
        return [sys.executable, "-m", "pip", "--python", self._executable, "install", *options]


class Uv(Installer):
    name = "uv"
    _passed_on = (*Installer._passed_on, "--project", "--directory")

    def __init__(
        self,
        program: Sequence[str],
        python: TargetPython | None,
        torch: Torch | None,
        environ: Environ,
        options: Options | None = None,
        index_options: Options | None = None,
    ) -> None:
        super().__init__(python, torch, environ, options, index_options)
        self._program = program

    def _private_install(self) -> list[str]:
        return [*self._program, "pip", "install", "--python", self._executable]

    def _leave_to_target(
        self, options: list[str], requirements: Sequence[str], notes: Path, environ: Environ
    ) -> tuple[list[str], Sequence[str]]:
        notes.write_text(f"{NO_TORCH}\n")
        return [*options, f"--override={notes}"], requirements

    def _with_sources(
        self, requirements: Sequence[str], request: Request, tree: Path, folder: Path
    ) -> Sequence[str]:
        from .installer_cache import is_from_index
        from .uv_settings import find_workspace
        from .uv_sources import write_project

        if request.source_projects is None:
            return requirements
        # uv ignores the sources of an index's sdist, and the project's are for what that adds.
        projects = [] if is_from_index(tree) else [tree, find_workspace(tree)]
        if request.extra_build_requirements:
            projects += request.source_projects
        file = write_project(requirements, projects, folder.with_name(f"{folder.name}-project"))
        return ["-r", str(file)] if file else requirements

    def _printed_install(self, reinstall: str) -> list[str]:
        place = self._options.only(*_WHERE_TO_INSTALL).words
        return [*self._private_install(), *place, *self._replacing(reinstall)]

    @staticmethod
    def _replacing(name: str) -> list[str]:
        return [f"--reinstall-package={name}", f"--upgrade-package={name}"] if name else []


class UvInProject(Uv):
    """`uv sync` removes what the project does not list, so a fix must add it there."""

    def install_fix(self, *requirements: str, index_url: str = "", reinstall: str = "") -> Fix:
        if index_url and (reinstall or not self._index_options.has("--no-index")):
            # `uv add --index` would ask that index for every package.
            return Fix.advice(
                f"in pyproject.toml, take {' '.join(requirements)} from {index_url}: "
                "name it in [tool.uv.sources], as an index with explicit = true"
            )
        return super().install_fix(*requirements, reinstall=reinstall)

    def _printed_install(self, reinstall: str) -> list[str]:
        place = self._options.only("--project", "--directory").words
        return [*self._program, *place, "add", *self._replacing(reinstall)]


def _run_install(command: Sequence[str], requirements: Sequence[str], environ: Environ) -> str:
    result = run_and_capture([*command, *requirements], environ, SLOW_SECONDS)
    if result.status:
        said = "\n  ".join(result.stderr.strip().splitlines()[-6:])
        raise UserError(
            f"cannot install {' '.join(requirements)}:\n  {said}",
            "on a node with no network, use `cudabuild submit` or give --find-links",
            status=1,
        )
    return result.stdout
