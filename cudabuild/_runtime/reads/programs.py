"""Note what a program that a build's Python starts will read, or that this is not known."""

from __future__ import annotations

import os
import re
import shlex
import sys

from ..rewrite.programs import is_view, which
from . import journal
from .compilers import note_line

_QUERIES = {"--version", "-V", "-v", "--help", "-dumpversion", "-dumpfullversion", "-dumpmachine"}
_COMPILER = r"(\S+-)?(cc|c\+\+|gcc|g\+\+|clang|clang\+\+|ld|nvcc)(-[\d.]+)?"
_READS_ONLY_ITS_ARGUMENTS = r"(\S+-)?(ar|ranlib|strip|objcopy|objdump|readelf|nm|patchelf|file|cat)"
_READS_NOTHING = ("uname", "nproc", "true", "nvidia-smi")  # the GPUs in sight are in the key
# What libraries that describe the processor run, to learn of it or of whether they may ask it.
_TELL_OF_THE_CPU = ("lscpu", "cpufreq-info", "dmesg", "sysctl", "sestatus", "lsprop")
_GIT_IN_THE_SOURCE = frozenset(
    "describe diff log ls-files rev-list rev-parse show status submodule symbolic-ref".split()
)
_SHELL_SYNTAX = r"[|&;<>`$*?(\n]"


class Launch:
    """One program that is about to start."""

    def __init__(self, path: str, source: str, cwd: str, environ: dict[str, str]) -> None:
        """`path`: the journal. `source`: the package's folder."""
        self._journal = path
        self._source = source
        self._cwd = cwd
        self._environ = environ

    def note(self, argv: list[str]) -> None:
        program = which(argv[0], self._environ)
        self._note_lookups(argv[:1])
        if "/" not in program:
            return  # it cannot start, until someone installs it
        if not self._is_understood(os.path.join(self._cwd, program), argv[1:]):
            journal.note(self._journal, journal.UNSEEN, [f"it ran {os.path.basename(program)}"])

    def _is_understood(self, program: str, words: list[str]) -> bool:
        name = os.path.basename(program)
        is_query = bool(words) and set(words) <= _QUERIES
        is_watched = self._environ.get(journal.VARIABLE) == self._journal
        if name == "ninja":
            return words == ["--version"] or self._note_ninja(words)
        if _is_shim(program):
            return is_watched or is_query
        if os.path.realpath(program) == os.path.realpath(sys.executable):
            has_hook = self._environ.get("PYTHONPATH", "").startswith(_hook_folder())
            return is_watched and has_hook and not re.match(r"-\w*[IES]", "".join(words[:1]))
        journal.note(self._journal, journal.FILES, [program])
        if name != "which" and not name.startswith(("ldconfig", "nvidia-smi")):
            journal.note_if_script(self._journal, program)
        return is_query or name in _READS_NOTHING or self._note_tool(name, program, words)

    def _note_tool(self, name: str, program: str, words: list[str]) -> bool:
        if re.fullmatch(_COMPILER, name) and self._cwd == os.getcwd():
            environ = {**self._environ, journal.VARIABLE: self._journal}
            note_line(name == "nvcc", [program, *words], environ)
        elif name in _TELL_OF_THE_CPU or (name, words) == ("cat", ["/proc/cpuinfo"]):
            journal.note(self._journal, journal.CPU, [name])
        elif re.fullmatch(_READS_ONLY_ITS_ARGUMENTS, name):
            journal.note(self._journal, journal.FILES, (os.path.join(self._cwd, w) for w in words))
        elif name.startswith("ldconfig") and words == ["-p"]:
            journal.note(self._journal, journal.FILES, ["/etc/ld.so.cache"])
        elif name == "which":
            self._note_lookups(words)
        elif name in ("sh", "bash") and len(words) >= 2 and words[0] == "-c":
            return self._note_shell_line(words[1])
        elif name == "git":
            is_in_source = (self._cwd + "/").startswith(self._source + "/")
            return is_in_source and bool(words) and words[0] in _GIT_IN_THE_SOURCE
        else:
            return False
        return True

    def _note_shell_line(self, line: str) -> bool:
        if re.search(_SHELL_SYNTAX, line):
            return False
        words = shlex.split(line)
        if words[:1] == ["type"] or words[:2] == ["command", "-v"]:
            self._note_lookups(words[-1:])
        elif words and "=" not in words[0] and words[0] not in (".", "source", "exec", "eval"):
            self.note(words)
        else:
            return False
        return True

    def _note_lookups(self, names: list[str]) -> None:
        entries = self._environ.get("PATH", os.defpath).split(":")
        folders = [os.path.join(self._cwd, entry) for entry in entries]
        for name in names:
            if "/" in name:
                journal.note(self._journal, journal.PATHS, [os.path.join(self._cwd, name)])
            else:
                journal.note_lookup(self._journal, name, folders)

    def _note_ninja(self, words: list[str]) -> bool:
        """Understand a file like torch's, in which each rule is one call of a compiler's shim."""
        if not all(word in ("-v", "-j") or word.isdigit() for word in words):
            return False
        with open(os.path.join(self._cwd, "build.ninja"), errors="replace") as file:
            text = file.read()
        if re.search(r"^(include|subninja) ", text, re.MULTILINE):
            return False
        if "$$" in text:  # ninja's way to leave a variable to the shell
            journal.note(self._journal, journal.ALL_VARIABLES, ["ninja"])
        variables = dict(re.findall(r"^(\w+) = (.*)", text, re.MULTILINE))
        for first, rest in re.findall(r"^\s+command = (\S+)(.*)", text, re.MULTILINE):
            if re.search(r"[|&;`]", rest) or not _is_shim(variables.get(first[1:], first)):
                return False
        return self._environ.get(journal.VARIABLE) == self._journal


def _is_shim(program: str) -> bool:
    """A view has links to other programs too; only its own files are shims."""
    folder = os.path.dirname(os.path.realpath(program))
    return is_view(os.path.dirname(folder)) or is_view(os.path.dirname(os.path.dirname(folder)))


def _hook_folder() -> str:
    return os.path.join(os.path.dirname(os.path.dirname(os.path.abspath(__file__))), "hook")
