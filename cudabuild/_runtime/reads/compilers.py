"""Note what a compiler or a linker reads."""

from __future__ import annotations

import os
import re

from ..execute import gcc_options
from ..execute.process import run_and_capture
from ..rewrite.programs import compiler_environment, which
from ..rewrite.unit import SOURCE_ENDINGS, Unit
from . import journal

_HEADER_VARIABLES = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH")
_HEADER_OPTIONS = ("-I", "-isystem", "-iquote", "-idirafter", "--include-path", "--system-include")
_TRIPLET = f"{os.uname().machine}-linux-gnu"
_SYSTEM_HEADERS = ("/usr/local/include", f"/usr/include/{_TRIPLET}", "/usr/include")
_SYSTEM_LIBRARIES = [
    f"{prefix}/{folder}"
    for prefix in ("/usr/local", "/usr", "")
    for folder in (f"lib/{_TRIPLET}", "lib64", "lib")
]
_NAMES_AN_OUTPUT = ("-o", "-MF", "-MT", "-MQ")
_FORCE_A_HEADER = tuple(dash + name for name in gcc_options.HEADER_OPTIONS for dash in ("", "-"))
_MILLISECONDS_FOR_STDIN = 2000
_HELPERS = ("as", "ld", "cc1", "cc1plus", "collect2")
_OTHER_LANGUAGES = (".s", ".S", ".sx", ".f", ".F", ".f90", ".F90", ".ptx", ".i", ".ii", ".h")


def note_unit(unit: Unit, files: list[str] | None, environ: dict[str, str]) -> None:
    """`files`: all that the compile read, or None if that is not known."""
    path = environ[journal.VARIABLE]
    if files is None:
        journal.note(path, journal.UNSEEN, [f"not all that {unit.source} reads is known"])
        return
    journal.note(path, journal.MADE, [_absolute(unit.output)])
    journal.note(path, journal.HEADERS, map(_absolute, files))
    _note_search(path, unit.include_dirs, environ)
    _note_helpers(path, ["as"], environ)
    if unit.is_native:
        journal.note(path, journal.CPU, [unit.source])


def note_line(
    is_nvcc: bool, argv: list[str], environ: dict[str, str], shares_stdin: bool = False
) -> None:
    """For a line that is no unit: a link, a query, or a test of the compiler.

    `shares_stdin`: the compiler will read this process's stdin.
    """
    path, pieces = environ[journal.VARIABLE], _split(argv[1:])
    journal.note_if_script(path, which(argv[0], environ))
    outputs = _values(pieces, ("-o", "--output-file"))
    journal.note(path, journal.MADE, map(_absolute, outputs))
    inputs = [piece for piece in pieces if piece not in outputs and os.path.isfile(piece)]
    journal.note(path, journal.FILES, map(_absolute, inputs + _libraries(pieces, environ)))
    if inputs or outputs:
        linkers = [f"ld.{kind}" for kind in _values(pieces, ("-fuse-ld",))]
        _note_helpers(path, ["as", "ld", *linkers], environ)
    for start in _values(pieces, ("-B",)):  # a folder, or the start of the helpers' names
        helpers = (start + slash + name for slash in ("", "/") for name in _HELPERS)
        journal.note(path, journal.FILES, map(_absolute, helpers))
    if "native" in pieces:
        journal.note(path, journal.CPU, argv[:1])
    sources = [name for name in inputs if name.endswith(SOURCE_ENDINGS)]
    if sources:
        _note_search(path, _values(pieces, _HEADER_OPTIONS), environ)
    unlisted = [name for name in inputs if name.endswith(_OTHER_LANGUAGES)]
    if pieces.count("-") > _values(pieces, _NAMES_AN_OUTPUT).count("-"):
        forces_a_header = is_nvcc or any(piece.startswith(_FORCE_A_HEADER) for piece in pieces)
        if forces_a_header or not (shares_stdin and _is_stdin_empty()):
            unlisted.append("a source on stdin")
    headers = _list_headers(argv, environ) if sources and not is_nvcc else None
    if headers is None:
        unlisted += sources
    else:
        journal.note(path, journal.HEADERS, map(_absolute, headers))
        journal.note(path, journal.MISSED, (name for name in headers if not os.path.exists(name)))
    journal.note(path, journal.UNSEEN, [f"not all that {name} reads is known" for name in unlisted])


def _is_stdin_empty() -> bool:
    """So it is when a setup.py asks for the compiler's macros. This takes nothing from it."""
    import select

    watcher = select.poll()
    watcher.register(0, select.POLLIN)
    events = watcher.poll(_MILLISECONDS_FOR_STDIN)
    if events == [(0, select.POLLHUP)]:
        return True
    return events == [(0, select.POLLIN)] and os.path.samestat(os.fstat(0), os.stat(os.devnull))


def _note_helpers(path: str, names: list[str], environ: dict[str, str]) -> None:
    """A compiler takes its assembler and its linker from PATH."""
    for name in names:
        journal.note_lookup(path, name, map(_absolute, environ.get("PATH", "").split(":")))
        journal.note(path, journal.FILES, [_absolute(which(name, environ))])


def _absolute(name: str) -> str:
    return os.path.join(os.getcwd(), name)


def _split(words: list[str]) -> list[str]:
    """Break a line into pieces, so that those inside -Wl, and response files stand alone too."""
    pieces = []
    for word in words:
        if word.startswith("@") and os.path.isfile(word[1:]):
            with open(word[1:], encoding="utf-8", errors="surrogateescape") as file:
                pieces += [word[1:], *_split([part.strip("\"'") for part in file.read().split()])]
        else:
            pieces += re.split("[,=]", word) if word.startswith("-") else [word]
    return pieces


def _values(pieces: list[str], options: tuple[str, ...]) -> list[str]:
    found = []
    for piece, following in zip(pieces, [*pieces[1:], ""]):
        for option in options:
            if piece == option:
                found.append(following)
            elif piece.startswith(option) and not option.startswith("--"):
                found.append(piece[len(option) :])
    return found


def _note_search(path: str, named: list[str], environ: dict[str, str]) -> None:
    folders = [*named, *_SYSTEM_HEADERS]
    for variable in _HEADER_VARIABLES:
        folders += filter(None, environ.get(variable, "").split(":"))
    journal.note(path, journal.SEARCHED, map(os.path.abspath, folders))


def _libraries(pieces: list[str], environ: dict[str, str]) -> list[str]:
    """Give each file that a -l could mean: one that is absent now would win once it is there."""
    folders = _values(pieces, ("-L", "--library-path", "-B"))
    folders += filter(None, environ.get("LIBRARY_PATH", "").split(":"))
    files = []
    asked_for = [f":{name}" for name in _values(pieces, ("-print-file-name",))]
    for library in (*_values(pieces, ("-l", "--library")), *asked_for):
        names = [library[1:]] if library[:1] == ":" else [f"lib{library}.so", f"lib{library}.a"]
        for folder in (*folders, *_SYSTEM_LIBRARIES):
            files += [os.path.join(folder, name) for name in names]
            if os.path.exists(files[-1]):  # an archive ends the search, whether -static or not
                break
    return files


def _list_headers(argv: list[str], environ: dict[str, str]) -> list[str] | None:
    """Ask the preprocessor. -MG lets a test for a header that is missing have an answer too."""
    words = [
        word
        for previous, word in zip(["", *argv], argv)
        if previous not in _NAMES_AN_OUTPUT and not word.startswith(("-o", "-M"))
    ]
    outcome = run_and_capture([*words, "-M", "-MG"], compiler_environment(environ))
    if outcome.status != 0:
        return None
    listed = re.findall(r"(?:\\ |\S)+", os.fsdecode(outcome.stdout).replace("\\\n", " "))
    headers = [name.replace("\\ ", " ") for name in listed if not name.endswith(":")]
    for header in filter(os.path.isfile, headers):
        with open(header, "rb") as file:
            if re.search(rb"\.incbin|#\s*embed|\.include\s", file.read()):
                return None
    return headers
