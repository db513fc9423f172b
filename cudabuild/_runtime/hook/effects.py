"""Tell a build's compiles and links from its side effects: all else that may change an input."""

from __future__ import annotations

import os
import re
import sys

from ..protocol import Call
from ..reads import journal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

NINJA_FILE = "build.ninja"
_QUERIES = {"--version", "-V", "-v", "-dumpversion", "-dumpfullversion", "-dumpmachine"}
_COMPILER = r"(\S+-)?(cc|c\+\+|gcc|g\+\+|clang|clang\+\+|nvcc)(-[\d.]+)?"
_BINARY = r".*\.(o|so(\.[\d.]+)?)"
_OF_OS = "chmod chown exec fork forkpty kill killpg link posix_spawn remove removexattr rename"
# Python's audit events, by how their names begin.
_EVENTS = (
    *(f"os.{name}" for name in _OF_OS.split()),
    *(f"os.{name}" for name in "rmdir setxattr spawn symlink system truncate utime".split()),
    *("_thread.start", "builtins.input", "ctypes.", "fcntl.", "socket.", "sqlite3.", "subprocess."),
)
_OPENS_TO_WRITE = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_MAKES_BUILD_FOLDERS = ("distutils.", "setuptools._distutils.", "torch.utils.cpp_extension")
_MAKES_ANY_FOLDER = ("os", "pathlib", __package__.partition(".")[0])


def is_side_effect(event: str, arguments: tuple[Any, ...], spares_ninja_file: bool) -> bool:
    if event == "open":
        if spares_ninja_file and os.path.basename(str(arguments[0])) == NINJA_FILE:
            return False
        return bool(arguments[2] & _OPENS_TO_WRITE) and not _is_no_input(arguments[0])
    if event == "os.mkdir":
        path = arguments[0]
        return not (_is_no_input(path) or os.path.isdir(path) or _is_called_by_setuptools())
    if event == "os.rename":
        return not _is_no_input(arguments[1])
    return event.startswith(_EVENTS)


def _is_no_input(path: Any) -> bool:
    if isinstance(path, int):  # a descriptor counted when it was opened
        return True
    name = os.fsdecode(path)
    journals = map(os.environ.get, (journal.VARIABLE, journal.VARIABLES_VARIABLE))
    return name in (os.devnull, *journals) or (sys.pycache_prefix or "/__pycache__") in name


def _is_called_by_setuptools() -> bool:
    """It does not mind a folder that is there already, as the package's own code may."""
    frame: Any = sys._getframe()
    while frame.f_globals.get("__name__", "").partition(".")[0] in _MAKES_ANY_FOLDER:
        frame = frame.f_back
    return str(frame.f_globals.get("__name__")).startswith(_MAKES_BUILD_FOLDERS)


def words_of(command: Any, options: Mapping[str, Any]) -> list[str]:
    """Give the words of a Popen's command; none if more than they decide what runs."""
    unusual = ("shell", "executable", "preexec_fn", "stdin")
    if not isinstance(command, (list, tuple)) or any(map(options.get, unusual)):
        return []
    return list(map(os.fsdecode, command))


def is_query(words: list[str]) -> bool:
    if len(words) == 2 and words[0] == "which":  # as torch before 2.4 finds the compiler
        return True
    is_tool = len(words) > 1 and (_is_compiler(words[0]) or words[0] == "ninja")
    return is_tool and set(words[1:]) <= _QUERIES and words != ["ninja", "-v"]


def as_call(words: list[str], options: Mapping[str, Any]) -> Call | None:
    """Describe a program that only makes objects or libraries. None for any other."""
    if not words:
        return None
    given = os.environ if options.get("env") is None else options["env"]
    call = Call(
        argv=words,
        folder=os.path.realpath(os.fsdecode(options.get("cwd") or ".")),
        environ={os.fsdecode(name): os.fsdecode(value) for name, value in given.items()},
    )
    if words[0] == "ninja":
        return _with_ninja_file(call)
    outputs = [word for previous, word in zip(words, words[1:]) if previous == "-o"]
    if not (_is_compiler(words[0]) and len(outputs) == 1 and re.fullmatch(_BINARY, outputs[0])):
        return None
    if "-c" not in words and "-dc" not in words:
        return call.replace(is_link=True)
    is_shown = options.get("stderr") is None and os.isatty(2)
    return call.replace(columns=os.get_terminal_size(2).columns if is_shown else None)


def _is_compiler(program: str) -> bool:
    is_named = program in (os.environ.get("CC"), os.environ.get("CXX"))
    return is_named or bool(re.fullmatch(_COMPILER, os.path.basename(program)))


def _with_ninja_file(call: Call) -> Call | None:
    """Take only a file like torch's, in which no rule makes a source."""
    if not all(word in ("-v", "-j") or word.isdigit() for word in call.argv[1:]):
        return None
    try:
        with open(os.path.join(call.folder, NINJA_FILE), "rb") as file:
            text = os.fsdecode(file.read())
    except OSError:  # ninja will say so itself
        return None
    outputs = re.findall(r"(?m)^build (.*?[^$]):", text)
    is_plain = "\nrule compile\n" in text and not re.search(r"(?m)^(include|subninja|pool) ", text)
    if is_plain and all(re.fullmatch(_BINARY, output) for output in outputs):
        return call.replace(ninja_file=text)
    return None
