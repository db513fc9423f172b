"""The requirements and index options of a command line, with those of the files that it names."""

from __future__ import annotations

import logging
import os
import re
import shlex
from collections.abc import Iterable
from pathlib import Path

from .._core.files import read_text
from .._core.process import Environ
from .._core.requirements import Wanted, parse_wanted
from .grammars import PIP
from .options import OPERAND, Option, Options

_log = logging.getLogger(__name__)

_INDEX_OPTIONS_WITH_VALUE = """
    --index-url --extra-index-url --find-links --trusted-host --cert --client-cert --proxy --timeout
    --retries --keyring-provider --index --default-index --index-strategy --allow-insecure-host
    --torch-backend --config-file --exclude-newer --uploaded-prior-to --prerelease
""".split()
_INDEX_SWITCHES = """
    --no-index --pre --offline --native-tls --system-certs --no-config --isolated
""".split()
_PATH_OPTIONS = ("--find-links", "--cert", "--config-file")


class Requirements:
    def __init__(self, options: Iterable[Option], environ: Environ) -> None:
        self.wanted: list[Wanted] = []
        self._environ = environ
        self._options: list[Option] = []
        self._index_options: list[Option] = []
        self._files: set[Path] = set()
        for option in options:
            self._take(option, Path())

    @property
    def options(self) -> Options:
        """Every option, wherever it stood."""
        return Options(self._options)

    @property
    def index_options(self) -> Options:
        """Those that say where packages come from, fit for use in any folder."""
        return Options(self._index_options)

    def _take(self, option: Option, folder: Path) -> None:
        name, value = option.name, option.value
        if name in (OPERAND, "--editable"):
            self.wanted.append(parse_wanted(value))
            return
        self._options.append(option)
        if name == "--requirement":
            self._read_file(folder / value)
        elif name in _INDEX_SWITCHES:
            self._index_options.append(Option(name, "", (name,)))
        elif name in _INDEX_OPTIONS_WITH_VALUE:
            places = (folder / value, Path(value)) if name in _PATH_OPTIONS else ()
            value = next(map(os.path.abspath, filter(os.path.exists, places)), value)
            self._index_options.append(Option(name, value, (name, value)))

    def _read_file(self, path: Path) -> None:
        # A pipe can be read once only, and that turn is the installer's.
        if not os.path.isfile(path) or path.suffix == ".toml" or path.resolve() in self._files:
            return
        self._files.add(path.resolve())
        for line in logical_lines(path, self._environ):
            requirement, options = split_line(line)
            if requirement:
                hashes = tuple(options.values("--hash"))
                self.wanted.append(parse_wanted(requirement)._replace(hashes=hashes))
                continue
            for option in options:
                self._take(option, path.parent)


def logical_lines(path: Path, environ: Environ) -> list[str]:
    """Give a file's lines, joined, without comments, and with ${VARIABLE} filled in."""
    text = re.sub(r"(?m)(^|\s)#.*", "", read_text(path)).replace("\\\n", "")
    text = re.sub(r"\$\{([A-Z0-9_]+)\}", lambda match: environ.get(match[1], match[0]), text)
    return [line.strip() for line in text.split("\n") if line.strip()]


def split_line(line: str) -> tuple[str, Options]:
    """Give a line's requirement, which may be empty, and its options."""
    requirement, *rest = re.split(r"(?:^|\s)(?=--?[A-Za-z])", line, maxsplit=1)
    try:
        return requirement, PIP.parse(shlex.split("".join(rest)))
    except ValueError as error:
        _log.debug("the options of a requirements line are left to the installer: %s", error)
        return requirement, Options()


def with_hashes(requirement: str, hashes: Iterable[str]) -> str:
    return " ".join([requirement, *(f"--hash={value}" for value in hashes)])
