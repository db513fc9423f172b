"""`cudabuild config`, `modulefile` and `completion`."""

from __future__ import annotations

import json
import os
import re
import shlex
import sys
from pathlib import Path

from .. import __version__
from .._core.origin import DEFAULT
from .._errors import UserError
from .._pipeline import Call
from .._settings import FIELDS
from .output import print_json
from .parser import COMMANDS, Parsed, command_parser, main_parser, options_of

_WHATIS = "Build CUDA extensions from the loaded modules"
_HELP = "Put cudabuild in front of a build command: cudabuild pip install flash-attn"
_BASH = """_cudabuild() {{
    local word=${{COMP_WORDS[COMP_CWORD]}} at
    for ((at = 1; at < COMP_CWORD; at++)); do
        case ${{COMP_WORDS[at]}} in
            {valued}) ((at++)); [[ ${{COMP_WORDS[at]}} == = ]] && ((at++)) ;;
            -* | run | submit) ;;
            {names}) [[ $word == -* ]] || return 0 ;;
            *) declare -F _command_offset >/dev/null && _command_offset "$at"; return 0 ;;
        esac
    done
    if [[ $word == -* ]]; then
        COMPREPLY=($(compgen -W '{options}' -- "$word"))
    elif ((at == COMP_CWORD)); then
        COMPREPLY=($(compgen -W '{commands} pip python uv make cmake' -- "$word"))
    fi
}}
complete -o default -F _cudabuild cudabuild
"""


def config(call: Call, parsed: Parsed) -> int:
    settings, origins = call.config.settings, call.config.origins
    values = {name: getattr(settings, name) for name in FIELDS}
    values |= {"cache_dir": str(call.storage.cache), "state_dir": str(call.storage.state)}
    rows = {
        name: {"value": value, "origin": str(origins.get(name, DEFAULT))}
        for name, value in values.items()
    }
    rows = call.console.masker.data(rows)
    if parsed.options.format == "json":
        print_json({"settings": rows})
        return 0
    for name, row in rows.items():
        table = row["value"] if isinstance(row["value"], dict) else {}
        entries = [
            (f"{name}.{key}", value, origins[f"{name}.{key}"]) for key, value in table.items()
        ]
        for key, value, origin in entries or [(name, row["value"], row["origin"])]:
            print(f"{f'{key} = {json.dumps(value)}':<50}  # {origin}")
    return 0


def modulefile(call: Call, parsed: Parsed) -> int:
    """Only a folder that holds our command and nothing else may go on PATH."""
    script, folder = Path(sys.prefix, "bin/cudabuild"), Path(sys.prefix, "share/cudabuild/bin")
    if not (folder / "cudabuild").exists():
        try:
            folder.mkdir(parents=True, exist_ok=True)
            (folder / "cudabuild").write_text(launcher(script.with_name("python")))
            (folder / "cudabuild").chmod(0o755)
        except OSError as error:
            raise UserError(
                f"cannot make {folder}: {error.strerror}",
                "run this as the owner of the installation",
            ) from None
    print(modulefile_text(parsed.options.format, str(folder)), end="")
    return 0


def launcher(python: Path) -> str:
    """-I: the user's PYTHONPATH and PYTHONHOME are for another Python than ours."""

    program = python if os.path.exists(python) else sys.executable
    command = shlex.join([str(program), "-I", str(Path(__file__).parent.parent)])
    return f'#!/bin/sh\nexec {command} "$@"\n'


def modulefile_text(language: str, folder: str) -> str:
    if language == "lua":
        quoted = re.sub(r'[\\"\n]', r"\\\g<0>", folder)
        lines = [
            f'help("{_HELP}")',
            f'whatis("Description: {_WHATIS}")',
            f'whatis("Version: {__version__}")',
        ]
        return "\n".join([*lines, f'prepend_path("PATH", "{quoted}")', ""])
    quoted = re.sub(r'[\\"$\[\]{}]', r"\\\g<0>", folder)
    lines = [
        "#%Module1.0",
        f'proc ModulesHelp {{}} {{ puts stderr "{_HELP}" }}',
        f'module-whatis "{_WHATIS}"',
    ]
    return "\n".join([*lines, f'prepend-path PATH "{quoted}"', ""])


def completion(call: Call, parsed: Parsed) -> int:
    parsers = [main_parser(), *map(command_parser, COMMANDS)]
    options = sorted({option for parser in parsers for option in options_of(parser)})
    valued = [
        "--format",
        *(f"--{n.replace('_', '-')}" for n, about in FIELDS.items() if about["kind"] != "switch"),
    ]
    if parsed.options.choice == "fish":
        print(f"complete -c cudabuild -n __fish_use_subcommand -a '{' '.join(COMMANDS)}'")
        for option in (option for option in options if option.startswith("--")):
            print(f"complete -c cudabuild -l {option[2:]}{' -r' * (option in valued)}")
        return 0
    if parsed.options.choice == "zsh":
        print("autoload -U +X compinit bashcompinit && compinit -i && bashcompinit")
    words = {
        "options": " ".join(options),
        "commands": " ".join(COMMANDS),
        "names": " | ".join(COMMANDS),
    }
    print(_BASH.format(valued=" | ".join(valued), **words), end="")
    return 0
