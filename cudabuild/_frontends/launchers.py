"""timeout, nice, env and their kin, which run the rest of their words as a command."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import NamedTuple

from .options import Grammar


class _Launcher(NamedTuple):
    with_value: str = ""
    switches: str = ""
    operands: int = 0  # before the command


_LAUNCHERS = {
    "env": _Launcher("--unset/-u --chdir/-C", "--ignore-environment/-i --debug/-v"),
    "ionice": _Launcher("--class/-c --classdata/-n", "--ignore/-t"),
    "nice": _Launcher("--adjustment/-n"),
    "nohup": _Launcher(),
    "setsid": _Launcher("", "--ctty/-c --fork/-f --wait/-w"),
    "stdbuf": _Launcher("--input/-i --output/-o --error/-e"),
    "taskset": _Launcher("", "--all-tasks/-a --cpu-list/-c", operands=1),
    "time": _Launcher("--format/-f --output/-o", "--append/-a --portability/-p --verbose/-v"),
    "timeout": _Launcher(
        "--kill-after/-k --signal/-s",
        "--foreground/-f --preserve-status/-p --verbose/-v",
        operands=1,
    ),
}


def split_launchers(argv: Sequence[str]) -> tuple[list[str], list[str]]:
    """Give the launchers at the front of a command, and the command that they run."""
    rest = list(argv)
    while rest and (command := _command_of(rest)):
        rest = command
    return list(argv[: len(argv) - len(rest)]), rest


def _command_of(words: list[str]) -> list[str]:
    """Give nothing unless the words start with a launcher whose every option is known."""
    name = os.path.basename(words[0])
    if name not in _LAUNCHERS:
        return []
    launcher = _LAUNCHERS[name]
    grammar = Grammar(launcher.with_value, launcher.switches, abbreviates=True)
    options, rest = grammar.parse_until_operand(words[1:])
    if not all(grammar.knows(option) for option in options):
        return []
    command = list(rest[1:] if rest[:1] == ("--",) else rest)[launcher.operands :]
    assigned = []
    while name == "env" and command and "=" in command[0]:
        assigned.append(command.pop(0).partition("=")[0])
    has_no_path = options.has("--ignore-environment") and "PATH" not in assigned
    return [] if has_no_path else command
