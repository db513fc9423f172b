"""The syntax of the user's shell: sh (also bash and zsh), csh (also tcsh), or fish."""

from __future__ import annotations

import logging
import os
import re
from collections.abc import Iterable, Mapping
from enum import Enum

_log = logging.getLogger(__name__)

# zsh searches PATH for an = that leads or follows a colon; in fish, a leading % is a job.
_NEEDS_NO_QUOTES = re.compile(r"(?![=%]|.*:=)[\w@%+=:,./-]+", re.ASCII)


class Shell(Enum):
    SH = "sh"
    CSH = "csh"
    FISH = "fish"

    def quote(self, word: str) -> str:
        """The word as this shell must be given it to take it literally."""
        return word if _NEEDS_NO_QUOTES.fullmatch(word) else self._in_quotes(word)

    def join(self, words: Iterable[str]) -> str:
        return " ".join(map(self.quote, words))

    def set_variable(self, name: str, value: str) -> str:
        if self is Shell.CSH:
            return f"setenv {name} {self._in_quotes(value)}"
        if self is Shell.FISH:
            parts = value.split(":") if name.endswith("PATH") else [value]
            return f"set -gx {name} {' '.join(map(self._in_quotes, parts))}"
        return f"export {name}={self.quote(value)}"

    def prepend_path(self, name: str, folder: str) -> str:
        rest = {Shell.SH: f':"${name}"', Shell.CSH: f":${name}:q", Shell.FISH: f" ${name}"}
        return self.set_variable(name, folder) + rest[self]

    def unset_variables(self, names: Iterable[str]) -> str:
        if self is Shell.CSH:  # BSD's csh takes one name at a time
            return " && ".join(f"unsetenv {name}" for name in names)
        return f"{'set -e' if self is Shell.FISH else 'unset'} {' '.join(names)}"

    def _in_quotes(self, text: str) -> str:
        if self is Shell.FISH:
            return "'" + re.sub(r"[\\']", r"\\\g<0>", text) + "'"
        escaped = text.replace("'", "'\\''")
        if self is Shell.CSH:
            escaped = re.sub(r"[!\n]", r"\\\g<0>", escaped)
        return f"'{escaped}'"


def shell_named(program: str) -> Shell | None:
    """The syntax of a program such as /bin/tcsh, or None if it is no shell."""
    name = os.path.basename(program)
    if re.fullmatch(r"(t|bsd-)?csh", name):
        return Shell.CSH
    if name == "fish":
        return Shell.FISH
    return Shell.SH if re.fullmatch(r"(ba|da|a|z|m?k)?sh[\d.-]*", name) else None


def detect_shell(environ: Mapping[str, str]) -> Shell:
    """The shell that started this process, else the login shell, else sh."""
    try:
        parent = os.readlink(f"/proc/{os.getppid()}/exe")
    except OSError as error:
        _log.debug("cannot see the parent process: %s", error)
        parent = ""
    return shell_named(parent) or shell_named(environ.get("SHELL", "")) or Shell.SH
