"""The user's call of cudabuild, in the form that a printed fix repeats."""

from __future__ import annotations

import os
import re
import sys

from .._core.fix import SettingValue
from .._core.fix_text import Invocation
from .._core.own_files import PACKAGE_FOLDER
from .._core.process import Environ, which
from .._core.shells import detect_shell
from .._frontends.dispatch import split_assignments
from .parser import COMMANDS, Parsed

_SWITCHES = ("verbose", "quiet", "dry_run", "print", "wait", "probe", "no_import")


def describe_invocation(parsed: Parsed, environ: Environ) -> Invocation:
    options = vars(parsed.options)
    variables, command = split_assignments(options["words"])
    switches = ["--" + name.replace("_", "-") for name in _SWITCHES if options.get(name)]
    if options.get("verbose", 0) > 1:
        switches.insert(0, "--verbose")
    if parsed.name == "explain":
        subcommand = []  # what failed is the log's command, not this one
    elif parsed.name == "run" and not COMMANDS.keys() & command[:1]:
        subcommand = switches
    else:
        subcommand = [parsed.name, *switches, *options.get("operands", ())]
    return Invocation(
        shell=detect_shell(environ),
        program=_program(environ),
        settings={name: _setting(name, value) for name, value in parsed.flags.items()},
        subcommand=tuple(subcommand),
        variables=variables,
        command=tuple(command),
    )


def _setting(name: str, value: object) -> SettingValue:
    if not isinstance(value, list):
        return value if isinstance(value, bool) else str(value)
    if name == "module":  # one a word, so that a fix can swap one
        return tuple(word for item in value for word in re.findall(r"[^,\s]+", item))
    return tuple(value)


def _program(environ: Environ) -> tuple[str, ...]:
    """The words that start cudabuild from the user's shell."""
    if which("cudabuild", environ):
        return ("cudabuild",)
    if os.path.basename(sys.argv[0]) == "cudabuild" and os.path.isfile(sys.argv[0]):
        return (os.path.abspath(sys.argv[0]),)
    return (sys.executable, str(PACKAGE_FOLDER))
