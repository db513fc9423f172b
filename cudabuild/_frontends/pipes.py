"""Requirements from a pipe: read once, and put where each step of a build can read them."""

from __future__ import annotations

import os
import re
import stat
import tempfile
from collections.abc import Sequence
from pathlib import Path

from .._core.errors import UserError
from .._core.process import Environ
from .dispatch import find_tool
from .options import OPERAND, Option
from .requirement_files import (
    FILE_OPTIONS,
    fill_variables,
    lines_of,
    local_path,
    read_bytes,
    split_line,
)

_DESCRIPTOR = re.compile(r"/dev/stdin|/(dev|proc/self)/fd/\d+")
_INCLUDES = ("--requirement", "--constraint")
_DEEPEST = 100  # a pipe below that many files is left to the installer


def with_pipes_copied(
    argv: Sequence[str], environ: dict[str, str], keep_in: Path | None
) -> tuple[list[str], dict[str, str]]:
    """Give the command and its variables, with a copy named in the place of each pipe.

    A copy has no name on disk and ends with this process, unless `keep_in` is given.
    """
    call = find_tool(argv)
    reading = call.read()
    if reading is None or reading.doubt or reading.verb == "run" or reading.options.has("--help"):
        return list(argv), environ
    copier = _Copier(environ, keep_in, dash_is_stdin=call.tool == "uv")
    names = (*FILE_OPTIONS, OPERAND) if reading.verb == "pip sync" else FILE_OPTIONS
    arguments = [copier.option(o) if o.name in names else o for o in reading.arguments]
    changed = dict(environ)
    for variable in reading.grammar.variables_of(*FILE_OPTIONS) & environ.keys():
        files = environ[variable].split()
        if (copies := [copier.name(file, Path()) for file in files]) != files:
            changed[variable] = " ".join(copies)
    if arguments == list(reading.arguments):
        return list(argv), changed
    return [*call.program, *reading.head, *(w for o in arguments for w in o.words)], changed


def _is_pipe(path: Path) -> bool:
    """Tell whether only this process can read it, or only once."""
    try:
        mode = os.stat(path).st_mode
    except (OSError, ValueError):
        return False
    is_stream = stat.S_ISFIFO(mode) or path == Path("/dev/tty")
    return is_stream or _DESCRIPTOR.fullmatch(os.path.abspath(path)) is not None


class _Copier:
    def __init__(self, environ: Environ, keep_in: Path | None, dash_is_stdin: bool) -> None:
        self._environ = environ
        self._keep_in = keep_in
        self._dash_is_stdin = dash_is_stdin
        self._copies: dict[str, str | None] = {}  # by file; None for one that needs no copy

    def option(self, option: Option) -> Option:
        value = self.name(option.value, Path())
        if value == option.value:
            return option
        return Option(option.name, value, (option.name, value) if option.name else (value,))

    def name(self, value: str, folder: Path) -> str:
        """Give the name of the file's copy, or else the same name."""
        if value == "-" and self._dash_is_stdin:
            return self._store(self._rewritten(_read_pipe(0), Path(), 0, is_pipe=True) or b"")
        path = local_path(value, folder)
        return (path and self._copy(path, 0)) or value

    def _copy(self, path: Path, depth: int) -> str | None:
        """Copy a pipe, or a file that includes one."""
        key, is_pipe = os.path.abspath(path), _is_pipe(path)
        if key in self._copies or depth > _DEEPEST or not (is_pipe or os.path.isfile(path)):
            return self._copies.get(key)
        self._copies[key] = None  # a file may include itself
        source = 0 if key == "/dev/stdin" else path  # a socket cannot be opened again
        data = _read_pipe(source) if is_pipe else read_bytes(path)
        text = self._rewritten(data, path.parent, depth, is_pipe)
        self._copies[key] = None if text is None else self._store(text)
        return self._copies[key]

    def _rewritten(self, data: bytes, folder: Path, depth: int, is_pipe: bool) -> bytes | None:
        """Give the text for a copy in another folder; None if there is no need for one."""
        lines, needs_copy = lines_of(data), is_pipe
        moved = list(lines)
        for number, line in enumerate(lines):
            if not line.startswith("-"):
                continue
            options = split_line(fill_variables(line, self._environ))[1]
            path = local_path(options[0].value, folder) if len(options) == 1 else None
            if path is None or not os.path.exists(path):
                continue
            copy = self._copy(path, depth + 1) if options.has(*_INCLUDES) else None
            needs_copy = needs_copy or copy is not None
            if options.has(*_INCLUDES, "--find-links"):
                moved[number] = f"{options[0].name} {_quoted(copy or os.path.abspath(path))}"
        if not needs_copy:
            return None
        return data if moved == lines else os.fsencode("\n".join(moved) + "\n")

    def _store(self, data: bytes) -> str:
        if self._keep_in:
            self._keep_in.mkdir(parents=True, exist_ok=True)
        descriptor, path = tempfile.mkstemp(".txt", "requirements-", self._keep_in)
        with open(descriptor, "wb", closefd=False) as file:
            file.write(data)
        if self._keep_in:
            os.close(descriptor)
            return path
        os.unlink(path)  # it may hold an index's password
        os.set_inheritable(descriptor, True)  # it outlives an exec
        return f"/proc/{os.getpid()}/fd/{descriptor}"


def _quoted(path: str) -> str:
    """Give a path as both pip and uv read it in a file: they differ over quotes."""
    return path if re.fullmatch(r"[\w@%+=:,./-]+", path) else Path(path).as_uri()


def _read_pipe(source: Path | int) -> bytes:
    try:
        with open(source, "rb", closefd=isinstance(source, Path)) as pipe:
            return pipe.read()
    except OSError as error:
        name = source or "the standard input"
        raise UserError(f"cannot read {name}: {error.strerror}", "check the path", 1) from None
