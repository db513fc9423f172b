"""The requirements and index options of a command line, with those of the files that it names."""

from __future__ import annotations

import codecs
import logging
import os
import re
import shlex
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from .._core.files import LARGEST_TEXT
from .._core.process import Environ
from .._core.requirements import Wanted, parse_wanted, path_of_url
from .grammars import PIP
from .options import OPERAND, Option, Options

_log = logging.getLogger(__name__)

_INDEX_OPTIONS_WITH_VALUE = """
    --index-url --extra-index-url --find-links --trusted-host --cert --client-cert --proxy --timeout
    --retries --keyring-provider --index --default-index --index-strategy --allow-insecure-host
    --torch-backend --config-file --exclude-newer --uploaded-prior-to --prerelease --tls-ca-store
""".split()
_INDEX_SWITCHES = """
    --no-index --pre --offline --native-tls --system-certs --no-config --isolated
""".split()
_PATH_OPTIONS = ("--find-links", "--cert", "--config-file")
# Each names a file in the format of requirements.txt.
FILE_OPTIONS = ("--requirement", "--constraint", "--build-constraint", "--override", "--excludes")
_BYTE_ORDER_MARKS = (  # UTF-32's first, since one of them starts with one of UTF-16's
    ((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE), "utf-32"),
    ((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE), "utf-16"),
    ((codecs.BOM_UTF8,), "utf-8-sig"),
)
_COMMENT = re.compile(r"(^|\s)#.*")


class _Entry(NamedTuple):
    """An option or a requirement, with where it stood."""

    item: Option | Wanted
    folder: Path
    is_constraint: bool = False


class Requirements:
    def __init__(self, options: Iterable[Option], environ: Environ) -> None:
        self.wanted: list[Wanted] = []
        self.files: list[Path] = []  # of requirements and constraints, whether or not they exist
        self.names_remote_file = False
        self._environ = environ
        self._options: list[Option] = []
        self._index_options: list[Option] = []
        self._read: set[tuple[str, bool]] = set()
        pending = [_Entry(option, Path()) for option in options][::-1]
        while pending:  # no recursion, since files may nest to any depth
            pending += self._take(pending.pop())[::-1]

    @property
    def options(self) -> Options:
        """Every option, wherever it stood."""
        return Options(self._options)

    @property
    def index_options(self) -> Options:
        """Those that say where packages come from, fit for use in any folder."""
        return Options(self._index_options)

    def _take(self, entry: _Entry) -> list[_Entry]:
        """Note an entry, and give those of the file that it names."""
        item, folder, is_constraint = entry
        if isinstance(item, Wanted) or item.name in (OPERAND, "--editable"):
            if not is_constraint:
                self.wanted.append(item if isinstance(item, Wanted) else parse_wanted(item.value))
            return []
        name, value = item.name, item.value
        self._options.append(item)
        if name in ("--requirement", "--constraint"):
            return list(self._entries_of(value, folder, name == "--constraint"))
        if name in _INDEX_SWITCHES:
            self._index_options.append(Option(name, "", (name,)))
        elif name in _INDEX_OPTIONS_WITH_VALUE:
            places = (folder / value, Path(value)) if name in _PATH_OPTIONS else ()
            value = next(map(os.path.abspath, filter(os.path.exists, places)), value)
            self._index_options.append(Option(name, value, (name, value)))
        return []

    def _entries_of(self, value: str, folder: Path, is_constraint: bool) -> Iterator[_Entry]:
        path = local_path(value, folder)
        if path is None:
            self.names_remote_file = True
            return
        self.files.append(path)
        # A pipe can be read once only: `pipes.py` has put a copy in the place of each.
        if not os.path.isfile(path) or path.suffix in (".toml", ".py", ".cfg"):
            return
        if (os.path.realpath(path), is_constraint) in self._read:
            return
        self._read.add((os.path.realpath(path), is_constraint))
        for line in logical_lines(path, self._environ):
            requirement, options = split_line(line)
            if requirement:
                wanted = parse_wanted(requirement)._replace(hashes=tuple(options.values("--hash")))
                yield _Entry(wanted, path.parent, is_constraint)
            else:
                yield from (_Entry(option, path.parent, is_constraint) for option in options)


def local_path(value: str, folder: Path) -> Path | None:
    """Give the file that an option in `folder` names; None for one on a server."""
    if re.match(r"(?i)https?:", value):
        return None
    return Path(path_of_url(value)) if value.lower().startswith("file:///") else folder / value


def logical_lines(path: Path, environ: Environ) -> list[str]:
    """Give a file's lines, joined, without comments, and with ${VARIABLE} filled in."""
    lines = lines_of(read_bytes(path))
    return [fill_variables(line, environ) for line in lines]


def read_bytes(path: Path) -> bytes:
    """Give nothing for a file that cannot be read: the installer says why."""
    try:
        with path.open("rb") as file:
            data = file.read(LARGEST_TEXT + 1)
    except (OSError, ValueError) as error:
        _log.debug("%s is left to the installer: %s", path, error)
        return b""
    return data if len(data) <= LARGEST_TEXT else b""


def fill_variables(line: str, environ: Environ) -> str:
    return re.sub(r"\$\{([A-Z0-9_]+)\}", lambda match: environ.get(match[1]) or match[0], line)


def lines_of(data: bytes) -> list[str]:
    """Give the lines as pip's `preprocess` does: it joins them before it drops the comments."""
    joined, started = [], ""
    for line in _decode(data).splitlines():
        is_comment = line.lstrip().startswith("#")
        if line.endswith("\\") and not is_comment:
            started += line.strip("\\")
            continue
        joined.append(f"{started} {line}" if is_comment else started + line)
        started = ""
    stripped = (_COMMENT.sub("", line).strip() for line in [*joined, started])
    return [line for line in stripped if line]


def _decode(data: bytes) -> str:
    encoding = next((name for marks, name in _BYTE_ORDER_MARKS if data.startswith(marks)), "")
    declared = re.match(rb"(?:.*\n)??#.*?coding[:=][ \t]*([-\w.]+)", data)  # PEP 263
    try:
        return data.decode(encoding or (declared[1].decode() if declared else "utf-8"))
    except (UnicodeError, LookupError):
        return data.decode("cp1252", errors="replace")


def split_line(line: str) -> tuple[str, Options]:
    """Give a line's requirement, which may be empty, and its options."""
    requirement, *rest = re.split(r"(?:^|\s)(?=--?[A-Za-z])", line, maxsplit=1)
    try:
        # uv takes `-r=file`, as it does on its command line.
        return requirement, PIP.parse(shlex.split(re.sub(r"^(-\w)=", r"\1 ", "".join(rest))))
    except ValueError as error:
        _log.debug("the options of a requirements line are left to the installer: %s", error)
        return requirement, Options()


def with_hashes(requirement: str, hashes: Iterable[str]) -> str:
    return " ".join([requirement, *(f"--hash={value}" for value in hashes)])
