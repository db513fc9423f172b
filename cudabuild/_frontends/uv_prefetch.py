"""Fill a cache of the job's own, by letting uv install into a stand-in for the environment.

Only uv knows all its indexes, their credentials and its lock file, and it cannot just download.
"""

from __future__ import annotations

import re
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from .._core.process import Environ
from .._core.requirements import requirement_name
from .._core.storage import read_json
from .._host.installed import list_distributions
from .installer import NO_TORCH, Resolved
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
    # Written between the two, since during the install a tree's metadata is provisional: what
    # the first would install, and an override that keeps torch out unless it is among that.
    pins: Path | None = None
    overrides: Path | None = None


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

    def _run(self, commands: Sequence[Sequence[str]], variables: Environ) -> tuple[int, str]:
        env = {**self._runner.environment(), **_CHEAPLY, **variables, **self._offline}
        status, said = 0, ""
        for argv in commands:
            status, output = self._runner.capture(argv, env, self._rehearsal.cwd)
            said += output
            if status:
                break
        return status, said

    def resolve(self) -> None:
        rehearsal = self._rehearsal
        status, output = self._run(rehearsal.resolve, rehearsal.resolve_variables)
        if status:
            raise NeedsNetwork(_last_words(output)) if self._offline else does_not_resolve(output)
        pins = re.findall(r"^ \+ ([\w.-]+(?:==\S+| @ (?!file:)\S+))", output, re.MULTILINE)
        if rehearsal.pins:
            rehearsal.pins.write_text("".join(f"{pin}\n" for pin in pins if "==" in pin))
        if rehearsal.overrides:
            has_torch = any(requirement_name(pin) == "torch" for pin in pins)
            rehearsal.overrides.write_text("" if has_torch else f"{NO_TORCH}\n")

    def download_request(self) -> list[Resolved]:
        site = self._rehearsal.site
        status, output = self._run(self._rehearsal.install, self._rehearsal.install_variables)
        if status:
            raise NeedsNetwork(_last_words(output))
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
    return "\n  ".join(output.strip().splitlines()[-6:])
