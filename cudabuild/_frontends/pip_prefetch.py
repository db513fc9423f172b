"""Download what pip would get from an index, and rewrite it to need no network."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import unquote, urlsplit

from .._core.errors import UserError
from .._core.process import Environ
from .._core.storage import digest
from .installer import Resolved, private_install_environment, recent_pip, without_constraints
from .options import Option
from .pip import PipCommand, resolve_with_pip
from .prefetch import Prefetcher, does_not_resolve
from .protocol import CommandFacts, Runner
from .requirement_files import logical_lines, split_line

_NAME_A_FILE = ("--requirement", "--constraint", "--find-links")


class PipPrefetcher(Prefetcher):
    def __init__(
        self, command: PipCommand, facts: CommandFacts, runner: Runner, folder: Path
    ) -> None:
        self._command = command
        self._facts = facts
        self._runner = runner
        self._folder = folder
        self._wheelhouse = folder / "wheelhouse"
        self._archives: dict[str, Path] = {}  # by the address that the request names
        self._report: list[Resolved] = []
        self._wheelhouse.mkdir(parents=True, exist_ok=True)

    def resolve(self) -> None:
        words, torch = self._command.as_pip_install(self._facts), self._facts.torch
        if torch and self._command.torch_pin(self._facts):
            pin = self._folder / "keep-torch.txt"
            pin.write_text(f"torch=={torch.pin}\n")
            words += ["-c", str(pin)]
        report, output = resolve_with_pip(words, self._facts, self._runner)
        if report is None:
            raise does_not_resolve(output)
        self._report = report

    def download_request(self) -> list[Resolved]:
        pins = []
        for item in (item for item in self._report if "archive_info" in item.download):
            url = item.download["url"]
            if item.is_direct and url.startswith("file:"):
                continue
            pins.append(item.pin)
            if item.is_direct:
                self._archives[url] = self._wheelhouse / os.path.basename(
                    unquote(urlsplit(url).path)
                )
        if pins:
            self._download(pins, ["--no-deps"], self._runner.environment())
        return self._report

    def download(self, requirements: Sequence[str], with_dependencies: bool = True) -> None:
        self._download(
            requirements, [] if with_dependencies else ["--no-deps"], self._facts.environ
        )

    def download_for_build(self, requirements: Sequence[str], constraints: Sequence[str]) -> None:
        file = self._runner.folder / "build-constraints.txt"
        file.write_text("".join(f"{line}\n" for line in constraints))
        self._download(requirements, ["-c", str(file)], without_constraints(self._facts.environ))

    def _download(self, requirements: Sequence[str], options: list[str], env: Environ) -> None:
        assert self._facts.python is not None
        formats = self._command.options.only("--no-binary", "--only-binary").words
        argv = [*recent_pip(self._facts.python), "download", "--dest", str(self._wheelhouse)]
        argv += [*self._command.index_options.words, *options, *formats, *requirements]
        status, output = self._runner.capture(argv, private_install_environment(env))
        if status:
            said = output.strip().rpartition("\n")[2]
            cause = f"cannot fetch {' '.join(requirements)}: {said}"
            raise UserError(cause, "submit from a node that reaches an index which has it", 1)

    def offline_argv(self) -> list[str]:
        """Give the command, without the addresses that the job cannot reach."""
        words = [word for option in self._command.arguments for word in self._offline(option)]
        return [*self._command.head, "--no-index", "--find-links", str(self._wheelhouse), *words]

    def _offline(self, option: Option) -> list[str]:
        if option.name == "--find-links" and option.value.startswith("http"):
            return []
        if option.name == "--requirement" and os.path.isfile(option.value):
            return ["-r", str(self._offline_file(Path(option.value)))]
        return [self._with_local_archives(word) for word in option.words]

    def _with_local_archives(self, text: str) -> str:
        for url, path in self._archives.items():
            address = rf"https?://([^/\s]*@)?{re.escape(url.partition('://')[2])}"
            text = re.sub(address, path.as_uri(), text)
        return text

    def _offline_file(self, path: Path) -> Path:
        """Give the file itself, or a copy if a line has to change."""
        lines = logical_lines(path, self._facts.environ)
        changed = [self._offline_line(line, path.parent) for line in lines]
        if changed == lines:
            return path
        copy = self._folder / f"{digest(str(path.resolve()))[:8]}-{path.name}"
        copy.write_text("\n".join(changed) + "\n")
        return copy

    def _offline_line(self, line: str, folder: Path) -> str:
        requirement, options = split_line(line)
        if requirement or len(options) != 1 or not options.has(*_NAME_A_FILE):
            return self._with_local_archives(line)
        name, value, _ = options[0]
        if value.startswith("http"):
            return ""
        file = self._offline_file(folder / value) if name == "--requirement" else folder / value
        return f"{name} {file.absolute().as_uri()}"
