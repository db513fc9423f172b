"""`pip install`, `pip wheel` and `pip download`."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from .._core.process import Environ, which
from .._core.versions import parse_version
from .._host.installed import find_distribution
from .._host.python import interpreter_at, interpreter_of_program
from .grammars import PIP
from .install_command import InstallCommand
from .installer import Pip, Resolved, read_report, recent_pip
from .protocol import CommandFacts, Runner, TorchResolution

if TYPE_CHECKING:
    from contextlib import AbstractContextManager

    from .installer_cache import CacheView

_FIRST_PIP_WITHOUT_LEGACY_BUILDS = (25, 3)


def parse(
    program: tuple[str, ...], words: Sequence[str], environ: Environ, cwd: Path
) -> PipCommand | None:
    general, rest = PIP.parse_until_operand(words)
    if not rest or rest[0] not in ("install", "wheel", "download"):
        return None
    head = (*program, *words[: len(words) - len(rest) + 1])
    return PipCommand(head, general, rest[1:], PIP, environ)


def resolve_with_pip(
    words: Sequence[str], facts: CommandFacts, runner: Runner
) -> tuple[list[Resolved] | None, str]:
    """Give what `pip install WORDS` would install, or None, and what pip printed."""
    assert facts.python is not None
    report = runner.folder / "report.json"
    options = ["--dry-run", "--no-build-isolation", "--use-pep517", f"--report={report}"]
    options.append("--use-feature=fast-deps")  # for an index that serves no metadata files
    env = {**runner.environment(), "PIP_REQUIRE_VIRTUALENV": "0"}
    env.pop("PIP_PYTHON", None)
    status, output = runner.capture([*recent_pip(facts.python), "install", *options, *words], env)
    return read_report(report.read_text(encoding="utf-8")) if status == 0 else None, output


class PipCommand(InstallCommand):
    def find_python(self, environ: Environ) -> Path | None:
        if named := self.general.last("--python") or environ.get("PIP_PYTHON"):
            return interpreter_at(named, environ)
        program = which(self.argv[0], environ)
        if program and (found := interpreter_of_program(program, environ)):
            return found
        beside = program and program.with_name(re.sub(r"^pip", "python", program.name))
        return beside if beside and beside.exists() else super().find_python(environ)

    def installer(self, facts: CommandFacts) -> Pip:
        return Pip(facts.python, facts.torch, facts.environ, self.options, self.index_options)

    def isolation_switches(self, facts: CommandFacts) -> list[str]:
        switches = super().isolation_switches(facts)
        pip = find_distribution("pip", facts.python.path) if facts.python else None
        is_old = pip and parse_version(pip.version) < _FIRST_PIP_WITHOUT_LEGACY_BUILDS
        if is_old and not self.options.has("--no-use-pep517"):
            switches.append("--use-pep517")  # a legacy build would go round the hook
        return switches

    def pip_index_words(self) -> list[str]:
        return self.index_options.words

    def as_pip_install(self, facts: CommandFacts) -> list[str]:
        if self.verb != "install":
            return self.portable_arguments(facts, PIP)
        return [*self.general.without("--python").words, *self.usable_arguments(facts.extras, [])]

    def resolve_torch(self, facts: CommandFacts, runner: Runner) -> TorchResolution | None:
        report, _ = resolve_with_pip(self.as_pip_install(facts), facts, runner)
        torch = next((item for item in report or () if item.name == "torch"), None)
        if torch is None:
            return None
        pins = {item.name: item.pin for item in report or () if "dir_info" not in item.download}
        install = self.torch_install({**pins, "torch": torch.pin}, runner.folder)
        return TorchResolution(torch.version, torch.requires, install)

    def cache_view(
        self, facts: CommandFacts, scratch: Path
    ) -> AbstractContextManager[CacheView | None]:
        from .installer_cache import view_of_pip_cache

        return view_of_pip_cache(self.options, facts.python, facts.environ, scratch)
