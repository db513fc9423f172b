"""`pip install`, `pip wheel` and `pip download`."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from .._core.process import Environ, which
from .._core.versions import parse_version
from .._host.installed import find_distribution
from .._host.python import interpreter_at, interpreter_of_program, is_python
from .._runtime.hook.python_command import parse_python_command
from .grammars import PIP
from .install_command import InstallCommand, add_extras
from .installer import NO_ISOLATION, Pip, Resolved, read_report, recent_pip
from .isolation import Extension, Isolation
from .options import OPERAND
from .protocol import CommandFacts, Runner, TorchResolution
from .request import ALL_PACKAGES

if TYPE_CHECKING:
    from .prefetch import Prefetcher

_SAY_WHAT_IS_WANTED = (
    "--requirement",
    "--constraint",
    "--editable",
    "--no-binary",
    "--only-binary",
)
_FIRST_PIP_WITHOUT_LEGACY_BUILDS = (25, 3)
_FIRST_PIP_WITHOUT_INSTALL_OPTION = (23, 1)


def parse(
    program: tuple[str, ...], words: Sequence[str], environ: Environ, cwd: Path
) -> PipCommand | None:
    general, rest = PIP.parse_until_operand(words)
    if not rest or rest[0] not in ("install", "wheel", "download"):
        return None
    head = (*program, *words[: len(words) - len(rest) + 1])
    command = PipCommand(head, general, rest[1:], PIP, environ)
    # pip reads PIP_NO_BUILD_ISOLATION=0 as "no isolation" (pypa/pip#5735).
    is_off = environ.get("PIP_NO_BUILD_ISOLATION", "").lower() in (
        "0",
        "n",
        "no",
        "f",
        "false",
        "off",
    )
    if is_off or command.options.has(NO_ISOLATION):
        command.request = command.request._replace(unisolated=frozenset([ALL_PACKAGES]))
    return command


def resolve_with_pip(
    words: Sequence[str], facts: CommandFacts, runner: Runner
) -> tuple[list[Resolved] | None, str]:
    """Give what `pip install WORDS` would install, or None, and what pip printed."""
    assert facts.python is not None
    report = runner.folder / "report.json"
    options = ["--dry-run", f"--report={report}"]
    options.append("--use-feature=fast-deps")  # for an index that serves no metadata files
    env = {**runner.environment(), "PIP_REQUIRE_VIRTUALENV": "0"}
    env.pop("PIP_PYTHON", None)
    status, output = runner.capture([*recent_pip(facts.python), "install", *options, *words], env)
    return read_report(report.read_text(encoding="utf-8")) if status == 0 else None, output


class PipCommand(InstallCommand):
    adapts_in_process = True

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

    def arguments_to_run(self, facts: CommandFacts, notes: list[str]) -> list[str]:
        """A pip that still has --global-option keeps it, for its legacy builds."""
        pip = find_distribution("pip", facts.python.path) if facts.python else None
        dropped_in = _FIRST_PIP_WITHOUT_LEGACY_BUILDS
        if PIP.parse(self.given_words).has("--install-option"):
            dropped_in = _FIRST_PIP_WITHOUT_INSTALL_OPTION
        if pip and parse_version(pip.version) < dropped_in and not self.general.has("--python"):
            return add_extras(self.given_words, self.request.wanted, facts.extras, notes)
        return super().arguments_to_run(facts, notes)

    def choose_isolation(self, extensions: Sequence[Extension]) -> Isolation:
        names = frozenset(item.name for item in extensions if item.uses_torch)
        if is_python(self.argv[0]) and not parse_python_command(self.argv).reads_pythonpath:
            return Isolation(is_off=bool(names))  # the hook cannot reach this pip
        return Isolation(names)

    def with_isolation(self, argv: Sequence[str], isolation: Isolation, folder: Path) -> list[str]:
        """Switches are needed only for a pip that the hook has not reached."""
        switches = [NO_ISOLATION, "--no-cache-dir"] if isolation.is_off else []
        return [*argv[: len(self.head)], *switches, *argv[len(self.head) :]]

    def prefetcher(self, facts: CommandFacts, runner: Runner, folder: Path) -> Prefetcher:
        from .pip_prefetch import PipPrefetcher

        return PipPrefetcher(self, facts, runner, folder)

    def as_pip_install(self, facts: CommandFacts) -> list[str]:
        """Give the arguments with which `pip install` resolves the same request."""
        arguments = self.usable_arguments(facts.extras, [])
        if self.verb == "install":
            return [*self.general.without("--python").words, *arguments]
        words = []
        for option in PIP.parse(arguments):
            if option.name in (OPERAND, "--no-deps", "--upgrade"):
                words.append(option.name or option.value)
            elif option.name in _SAY_WHAT_IS_WANTED:
                words += [option.name, option.value]
        return [*words, *self.index_options.words]

    def resolve_torch(self, facts: CommandFacts, runner: Runner) -> TorchResolution | None:
        report, _ = resolve_with_pip(self.as_pip_install(facts), facts, runner)
        torch = next((item for item in report or () if item.name == "torch"), None)
        if torch is None:
            return None
        pins = {item.name: item.pin for item in report or () if "dir_info" not in item.download}
        install = self.torch_install({**pins, "torch": torch.pin}, runner.folder)
        return TorchResolution(torch.version, torch.requires, install)
