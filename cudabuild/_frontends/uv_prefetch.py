"""Fill a cache of the job's own, by letting uv install into a stand-in for the environment.

Only uv knows all its indexes, their credentials and its lock file, and it cannot just download.
"""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from .._core.process import Environ
from .._core.storage import read_json
from .._host.installed import list_distributions
from .installer import Resolved
from .installer_cache import start_jobs_cache
from .prefetch import NeedsNetwork, Prefetcher, does_not_resolve
from .protocol import CommandFacts, Runner

if TYPE_CHECKING:
    from .uv_common import UvCommand

# Nothing is copied into the stand-in, and it is never run.
_CHEAPLY = {"UV_LINK_MODE": "symlink", "UV_COMPILE_BYTECODE": "0", "NO_COLOR": "1"}


class Rehearsal(NamedTuple):
    """A command, changed so that it leaves the environment and the project as they are."""

    resolve: Sequence[Sequence[str]]
    install: Sequence[Sequence[str]]
    site: Path  # the stand-in's
    resolve_variables: Environ
    install_variables: Environ
    cwd: Path | None = None


def list_as_installed(site: Path, stand_in: Path) -> None:
    """Make uv take an environment's packages for present, with no file that it could remove."""
    stand_in.mkdir(parents=True, exist_ok=True)
    for info in site.glob("*.dist-info"):
        copy = stand_in / info.name
        copy.mkdir()
        for file in filter(Path.is_file, info.iterdir()):
            if file.name != "RECORD":
                shutil.copyfile(file, copy / file.name)
        (copy / "RECORD").touch()


class UvPrefetcher(Prefetcher):
    downloads_by_installing = True

    def __init__(self, command: UvCommand, facts: CommandFacts, runner: Runner) -> None:
        self._command = command
        self._facts = facts
        self._runner = runner
        self._offline: Environ = {}
        start_jobs_cache(Path(command.options.last("--cache-dir") or ""))
        self._rehearsal = command.rehearsal(facts, self._new_folder())

    def _new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(prefix="stand-in-", dir=self._runner.folder))

    def _run(self, commands: Sequence[Sequence[str]], variables: Environ) -> str:
        """Give the output of the first that fails."""
        env = {**self._runner.environment(), **_CHEAPLY, **variables, **self._offline}
        for argv in commands:
            status, output = self._runner.capture(argv, env, self._rehearsal.cwd)
            if status:
                return output.strip() or f"uv gave status {status}"
        return ""

    def resolve(self) -> None:
        if failure := self._run(self._rehearsal.resolve, self._rehearsal.resolve_variables):
            raise NeedsNetwork(_last_words(failure)) if self._offline else does_not_resolve(failure)

    def download_request(self) -> list[Resolved]:
        site = self._rehearsal.site
        if failure := self._run(self._rehearsal.install, self._rehearsal.install_variables):
            raise NeedsNetwork(_last_words(failure))
        for record in site.glob("*.dist-info/RECORD"):
            if not record.stat().st_size:  # it was there before
                shutil.rmtree(record.parent)
        report = []
        for package in list_distributions([site]).values():
            direct = read_json(package.info / "direct_url.json") or {}
            requires = list(map(str, package.declared_requirements))
            report.append(Resolved(package.name, package.version, requires, direct, bool(direct)))
        return report

    def download(self, requirements: Sequence[str], with_dependencies: bool = True) -> None:
        self._command.installer(self._facts).install_into(
            self._new_folder(),
            requirements,
            {**self._facts.environ, **_CHEAPLY},
            with_dependencies=with_dependencies,
        )

    def go_offline(self, variables: Environ) -> bool:
        """uv's cache lacks what a server forbids it to store, and files named by an address."""
        self._offline = {**variables, "UV_OFFLINE": "1"}
        self._rehearsal = self._command.rehearsal(self._facts, self._new_folder())
        return True

    def offline_argv(self) -> list[str]:
        head, argv = self._command.head, self._command.argv
        return [*head, "--offline", *argv[len(head) :]]


def _last_words(output: str) -> str:
    return "\n  ".join(output.splitlines()[-6:])
