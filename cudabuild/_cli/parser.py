"""The command line's grammar: our options, then one of our commands or the user's."""

from __future__ import annotations

import argparse
import os
import re
from collections.abc import Sequence
from typing import NamedTuple, NoReturn

from .. import __version__
from .._core.errors import UserError
from .._core.files import suggest
from .._core.settings import FIELDS

COMMANDS = {
    "run": "wrap a command whose name is one of these",
    "env": "print the environment that a build would get",
    "doctor": "show the toolchain, where each part came from, and what clashes",
    "explain": "say why a build failed, from its log (default: the last build's)",
    "verify": "check that a wheel, library or installed package will load and run",
    "patch": "print a source tree's repairs as a diff for git apply",
    "report": "print what a support ticket needs, with secrets masked",
    "submit": "run a build as a Slurm job",
    "freeze": "print this environment's extensions, and how they were built, as TOML",
    "restore": "build the extensions of such a file in this environment",
    "cache": "show, list, prune or clear the caches",
    "config": "show every setting and where it came from",
    "modulefile": "print a modulefile for this installation",
    "completion": "print a shell's completion script",
}
FORMATS = {
    "env": ("sh", "csh", "fish", "json"),
    "modulefile": ("lua", "tcl"),
    **dict.fromkeys(("run", "doctor", "explain", "verify", "cache", "config"), ("text", "json")),
}
CHOICES = {
    "cache": ("show", "list", "prune", "clear", "setup"),
    "completion": ("bash", "zsh", "fish"),
}
_OPERANDS = {"env": "PACKAGE", "doctor": "PACKAGE|PATH", "verify": "WHEEL|LIBRARY|PACKAGE"}
_ENV_PROGRAM_WORD = r"[^-][^=]*=|-[uiC]|--(unset|ignore-env|chdir)|-$"
_PATCH_PROGRAM_WORD = r"-[pdi]|--(strip|dir|input)"
_REPEATABLE = ("list", "words", "paths", "roots", "names")
_GROUPS = {"arch": "the toolchain", "jobs": "speed", "cache_dir": "places", "partition": "Slurm"}
_DESCRIPTION = """Put cudabuild in front of a build command. It finds CUDA, cuDNN, NCCL and
the compiler in the loaded modules, sets what the build needs and cleans nvcc's flags.

  module load gcc cuda cudnn
  cudabuild pip install transformer-engine

commands of its own (cudabuild COMMAND --help says more):
"""
_EPILOG = "Each setting is also a key in config.toml and a CUDABUILD_NAME variable."


class Parsed(NamedTuple):
    name: str  # one of COMMANDS
    options: argparse.Namespace
    flags: dict[str, object]  # the settings among them

    def has(self, switch: str) -> bool:
        return bool(getattr(self.options, switch, False))

    @property
    def own_options(self) -> list[str]:
        """The settings as words again, for a cudabuild that we start."""
        words = []
        for name, value in self.flags.items():
            flag = name.replace("_", "-")
            if isinstance(value, bool):
                words.append(f"--{flag}" if value else f"--no-{flag}")
            else:
                words += [
                    f"--{flag}={item}" for item in (value if isinstance(value, list) else [value])
                ]
        return words


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(message, f"see `{self.prog} --help`")


def _new(prog: str, description: str, usage: str | None = None, brief: bool = False) -> _Parser:
    parser = _Parser(
        prog=prog,
        usage=usage,
        description=description,
        epilog="It also takes the options of `cudabuild --help`." if brief else _EPILOG,
        allow_abbrev=False,
        argument_default=argparse.SUPPRESS,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument(
        "-v", "--verbose", action="count", help="show every decision; twice, the debug log"
    )
    parser.add_argument("-q", "--quiet", action="store_true", help="show only findings")
    for name, about in FIELDS.items():
        if name in _GROUPS:
            group = parser.add_argument_group(None if brief else _GROUPS[name])
        flag, text = "--" + name.replace("_", "-"), argparse.SUPPRESS if brief else about["help"]
        if about["kind"] == "switch":
            group.add_argument(flag, action=argparse.BooleanOptionalAction, help=text)
        else:
            action = "append" if about["kind"] in _REPEATABLE else "store"
            group.add_argument(flag, action=action, metavar=about["metavar"], help=text)
    return parser


def _wraps_command(parser: _Parser) -> None:
    parser.add_argument("--dry-run", action="store_true", help="show the plan, and run nothing")
    parser.add_argument("words", nargs=argparse.REMAINDER, default=[], help=argparse.SUPPRESS)


def main_parser() -> _Parser:
    listed = "".join(f"  {name:<12}{text}\n" for name, text in COMMANDS.items())
    parser = _new("cudabuild", _DESCRIPTION + listed, "cudabuild [OPTIONS] COMMAND...")
    parser.add_argument("--version", action="version", version=f"cudabuild {__version__}")
    parser.add_argument(
        "--format",
        choices=sorted({f for all_ in FORMATS.values() for f in all_}),
        metavar="FORMAT",
        help="json, with --dry-run",
    )
    _wraps_command(parser)
    return parser


def command_parser(name: str) -> _Parser:
    usage = f"cudabuild {name} [OPTIONS] COMMAND..." if name in ("run", "submit") else None
    parser = _new(f"cudabuild {name}", COMMANDS[name], usage, brief=True)
    if name in FORMATS:
        parser.add_argument("--format", choices=FORMATS[name])
    if name in _OPERANDS:
        parser.add_argument("operands", nargs="*", default=[], metavar=_OPERANDS[name])
    if name in CHOICES:
        parser.add_argument("choice", nargs="?", default=CHOICES[name][0], choices=CHOICES[name])
    if name == "patch":
        parser.add_argument("operands", nargs=1, metavar="PATH")
    if name == "restore":
        parser.add_argument("operands", nargs=1, metavar="FILE|-")
        parser.add_argument("--dry-run", action="store_true", help="show the plan, and run nothing")
    if name == "explain":
        parser.add_argument("log", nargs="?", default=None, metavar="LOG|-")
    if name == "doctor":
        parser.add_argument(
            "--probe", action="store_true", help="compile and link against each component"
        )
    if name == "verify":
        parser.add_argument("--no-import", action="store_true", help="do not import the package")
    if name == "submit":
        parser.add_argument(
            "--print", action="store_true", help="print the script, and submit nothing"
        )
        parser.add_argument(
            "--wait", action="store_true", help="stream the log, and return the build's status"
        )
    if name in ("run", "submit"):
        _wraps_command(parser)
    return parser


def options_of(parser: argparse.ArgumentParser) -> list[str]:
    return [option for action in parser._actions for option in action.option_strings]


def _parse(
    parser: _Parser, words: Sequence[str], into: argparse.Namespace | None, mixed: bool = False
) -> argparse.Namespace:
    parse = parser.parse_known_intermixed_args if mixed else parser.parse_known_args
    options, unknown = parse(list(words), into)
    if unknown:
        word, fix = unknown[0].partition("=")[0], f"see `{parser.prog} --help`"
        if word.startswith("-"):
            fix = suggest(word, options_of(parser), otherwise=fix)
        raise UserError(f"{parser.prog} does not take {unknown[0]}", fix)
    return options


def _is_program(name: str, rest: Sequence[str]) -> bool:
    """`cudabuild env A=1 pip ...` and `cudabuild patch -p1` mean the programs of those names."""
    if name == "patch":
        own = {"-h", "--help"} & set(rest) or any(map(os.path.isdir, [*rest[:1], *rest[-1:]]))
        is_mistyped = len(rest) == 1 and os.isatty(0) and not os.path.exists(rest[0])
        return not (own or is_mistyped) or any(re.match(_PATCH_PROGRAM_WORD, word) for word in rest)
    return name == "env" and len(rest) > 1 and bool(re.match(_ENV_PROGRAM_WORD, rest[0]))


def parse(argv: Sequence[str]) -> Parsed:
    options, name = _parse(main_parser(), argv, None), "run"
    first, *rest = options.words or [""]
    if first in COMMANDS and not _is_program(first, rest):
        name, options.words = first, []
        options = _parse(command_parser(name), rest, options, mixed=name in _OPERANDS)
    if options.words[:1] == ["--"]:
        options.words = options.words[1:]
    options.format = getattr(options, "format", FORMATS.get(name, ("text",))[0])
    if options.format not in FORMATS.get(name, ("text",)):
        raise UserError(f"{name} has no format {options.format}", f"see `cudabuild {name} --help`")
    flags = {key: value for key, value in vars(options).items() if key in FIELDS}
    return Parsed(name, options, flags)
