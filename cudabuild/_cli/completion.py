"""`cudabuild completion`."""

from __future__ import annotations

from .._core.settings import FIELDS
from .._driver.survey import Call
from .parser import COMMANDS, Parsed, command_parser, main_parser, options_of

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


def main(call: Call, parsed: Parsed) -> int:
    parsers = [main_parser(), *map(command_parser, COMMANDS)]
    options = sorted({option for parser in parsers for option in options_of(parser)})
    valued = [
        "--format",
        *(f"--{n.replace('_', '-')}" for n, about in FIELDS.items() if about["kind"] != "switch"),
    ]
    if parsed.options.choice == "fish":
        print(f"complete -c cudabuild -n __fish_use_subcommand -a '{' '.join(COMMANDS)}'")
        for option in (option for option in options if option.startswith("--")):
            print(f"complete -c cudabuild -l {option[2:]}{' -r' if option in valued else ''}")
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
