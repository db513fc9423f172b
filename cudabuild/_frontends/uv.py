"""`uv pip install`, `uv pip sync` and `uv build`; the project commands are in `uv_project`."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from .._core.process import Environ
from .._core.requirements import canonical_name, parse_wanted
from . import grammars
from .install_command import BUILD_TEXT, InstallCommand
from .installer import NO_ISOLATION, NO_TORCH
from .isolation import Extension, Isolation
from .options import OPERAND, Options
from .protocol import Action, CommandFacts, Frontend, Runner, Step, TorchResolution
from .request import Activity, Request
from .requirement_files import Requirements
from .uv_common import UvCommand

if TYPE_CHECKING:
    from .uv_prefetch import Rehearsal

_WHERE_AND_HOW_TO_INSTALL = """
    --target --prefix --link-mode --compile-bytecode --dry-run --strict --no-build-isolation
    --quiet
""".split()


def parse(
    program: tuple[str, ...], words: Sequence[str], environ: Environ, cwd: Path
) -> Frontend | None:
    general, rest = grammars.UV_PIP.parse_until_operand(words)
    verb = rest[0] if rest else ""
    if verb == "pip":
        more, rest = grammars.UV_PIP.parse_until_operand(rest[1:])
        general, verb = Options([*general, *more]), f"pip {rest[0] if rest else ''}"
    head, arguments = (*program, *words[: len(words) - len(rest) + 1]), rest[1:]
    if verb in ("pip install", "pip sync"):
        return UvPipCommand(program, head, general, arguments, environ, cwd)
    if verb == "build":
        return UvBuildCommand(program, head, general, arguments, environ, cwd)
    if verb in ("sync", "add", "run", "lock"):
        from .uv_project import UvProjectCommand

        return UvProjectCommand(program, head, general, arguments, environ, cwd)
    return None


class UvPipCommand(UvCommand, InstallCommand):
    can_guard_torch = True
    switches_for_torch = (NO_ISOLATION,)

    def __init__(
        self,
        program: tuple[str, ...],
        head: tuple[str, ...],
        general: Options,
        arguments: Sequence[str],
        environ: Environ,
        cwd: Path,
    ) -> None:
        InstallCommand.__init__(self, head, general, arguments, grammars.UV_PIP, environ)
        self.program = program
        self.request = self.with_build_settings(
            self.request, self.arguments, environ, cwd, for_pip=True
        )
        self.can_prefetch = self._fetches_ahead(environ)

    def files_by_variable(self, option: str, environ: Environ) -> list[str]:
        variable = f"UV_{option.lstrip('-').upper()}"
        return [] if self.arguments.has(option) else environ.get(variable, "").split()

    def can_name(self, folder: Path) -> bool:
        named = self.arguments.values(OPERAND, "--editable") if self.verb == "install" else []
        return folder in [parse_wanted(text).folder for text in named]

    def with_isolation(self, argv: Sequence[str], isolation: Isolation, folder: Path) -> list[str]:
        words = list(argv[: len(self.head)])
        for option in grammars.UV_PIP.parse(argv[len(self.head) :]):
            item = parse_wanted(option.value if option.name in (OPERAND, "--editable") else "")
            if item.folder is None or item.name or item.folder not in isolation.names:
                words += option.words
                continue
            extras = f"[{','.join(item.extras)}]" if item.extras else ""
            named = f"{isolation.names[item.folder]}{extras} @ {item.folder.as_uri()}"
            words += filter(None, [option.name, named])
        return super().with_isolation(words, isolation, folder)

    def torch_pin(self, facts: CommandFacts) -> tuple[str, str] | None:
        torch, python = facts.torch, facts.python
        if not (torch and python) or torch.folder.parent.resolve() == python.site.resolve():
            return super().torch_pin(facts)
        # uv sees only the environment's own packages, and would put a second torch in front.
        is_due = torch.pin and self.verb == "install" and not self.request.named("torch")
        return ("--override", NO_TORCH) if is_due else None

    def rehearsal(self, facts: CommandFacts, folder: Path) -> Rehearsal:
        from .uv_prefetch import Rehearsal, list_as_installed

        assert facts.python is not None
        site, commands = folder / "site", []
        if not self.options.has("--target", "--prefix"):
            list_as_installed(facts.python.site, site)
        for step in self.steps(facts, []):
            paths = {word: folder / word.strip("<>") for word in step.files}
            for word, path in paths.items():
                path.write_text(step.files[word] + "\n")
            words = [str(paths.get(word, word)) for word in step.argv[len(self.head) :]]
            kept = grammars.UV_PIP.parse(words).without(*_WHERE_AND_HOW_TO_INSTALL).words
            commands.append([NO_ISOLATION, f"--target={site}", *kept])
        dry_runs = [[*self.head, "--dry-run", *words] for words in commands]
        pins, overrides, added = folder / "pins.txt", folder / "overrides.txt", []
        if self.verb == "install" and not any(item.hashes for item in self.request.wanted):
            files = [str(overrides), *self.files_by_variable("--override", facts.environ)]
            added = [f"--requirement={pins}", *(f"--override={file}" for file in files)]
        installs = [[*self.head, *added, *words] for words in commands]
        return Rehearsal(dry_runs, installs, site, {}, {}, None, pins, overrides)

    def resolve_torch(self, facts: CommandFacts, runner: Runner) -> TorchResolution | None:
        arguments = grammars.UV_PIP.parse(self.usable_arguments(facts.extras, []))
        arguments = arguments.without("--quiet", NO_ISOLATION)
        env = {**runner.environment(), "NO_COLOR": "1"}
        _, output = runner.capture([*self.head, "--dry-run", NO_ISOLATION, *arguments.words], env)
        added = re.findall(r"^ \+ (([\w.-]+)(?:==\S+| @ \S+))", output, re.MULTILINE)
        pins = {canonical_name(name): pin for pin, name in added if name == "torch" or "==" in pin}
        if "torch" not in pins:
            return None
        version = pins["torch"].removeprefix("torch==")
        return TorchResolution(version, [*pins.values()], self.torch_install(pins, runner.folder))


class UvBuildCommand(UvCommand):
    def __init__(
        self,
        program: tuple[str, ...],
        head: tuple[str, ...],
        general: Options,
        arguments: Sequence[str],
        environ: Environ,
        cwd: Path,
    ) -> None:
        self.program, self.argv = program, (*head, *arguments)
        self.head = head
        self.options = Options([*general, *grammars.UV_PROJECT.parse(arguments)])
        self.index_options = Requirements(self.options.without(OPERAND), environ).index_options
        named = cwd / (self.options.last(OPERAND) or "")
        source = Path(os.path.abspath(named)) if named.is_dir() else cwd
        self.can_guard_torch = named.is_file()  # what is in an archive shows only in its build
        request = Request(
            Activity.PACKAGES,
            source_folder=source,
            makes_wheels=True,
            wheel_folders=(Path(self.options.last("--out-dir") or source / "dist"),),
            is_offline=self.options.has("--no-index", "--offline"),
        )
        self.request = self.with_build_settings(request, self.options, environ, cwd)

    def steps(self, facts: CommandFacts, notes: list[str]) -> list[Step]:
        return [Step(Action.BUILD, BUILD_TEXT, self.argv)]

    def choose_isolation(self, extensions: Sequence[Extension]) -> Isolation:
        if self.options.has("--package", "--all-packages", "--all") or self.can_guard_torch:
            return super().choose_isolation(extensions)
        return Isolation(is_off=any(extension.uses_torch for extension in extensions))
