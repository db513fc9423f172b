"""Make an nvcc line one that nvcc accepts, with the meaning that its author intended."""

from __future__ import annotations

import re

from . import standards
from .nvcc_line import HOST, INPUT, UNKNOWN, Argument

_FORWARDS_BY_ITSELF = ("forward-unknown-to-host-compiler", "forward-unknown-opts")
_OPENS_REGION = ("--whole-archive", "-whole-archive", "-Bstatic", "--push-state")
_CLOSES_REGION = ("--no-whole-archive", "-no-whole-archive", "-Bdynamic", "--pop-state")
_PLAIN = re.compile(r"[\w@%+=:,./$-]*")


def to_host_compiler(word: str) -> Argument:
    """nvcc unescapes the value, splits it at commas and hands it to a shell: escape for both."""
    is_plain = re.fullmatch(r"[\w@%+=:,./-]*", word)
    for_shell = word if is_plain else "'" + word.replace("'", "'\\''") + "'"
    value = re.sub(r'[\\,"]', r"\\\g<0>", for_shell)
    return Argument("compiler-options", value, ["-Xcompiler", value])


def to_linker(listed: str) -> Argument:
    """Pass on a comma-separated list of linker options."""
    if _PLAIN.fullmatch(listed):
        return Argument("linker-options", listed, ["-Xlinker", listed])
    return to_host_compiler(f"-Wl,{listed}")  # -Xlinker would split it at spaces


def clean(arguments: list[Argument], strip: bool, changes: list[str]) -> list[Argument]:
    """Forward, or strip, the options that only the host compiler or linker knows."""
    names = {argument.name for argument in arguments}
    nvcc_forwards = not strip and any(name in names for name in _FORWARDS_BY_ITSELF)
    cleaned: list[Argument] = []
    in_region = False
    for argument in arguments:
        first, written = argument.words[0], " ".join(argument.words)
        if argument.name == HOST and strip:
            changes.append(f"stripped {written}")
        elif argument.name == HOST and first.startswith("-Wl,") and not nvcc_forwards:
            for option in first.split(","):
                in_region = option in _OPENS_REGION or (in_region and option not in _CLOSES_REGION)
            cleaned.append(to_linker(first[4:]))
            changes.append(f"forwarded {written} to the linker")
        elif argument.name == HOST and (not nvcc_forwards or _mistaken_by_nvcc(first)):
            cleaned += [to_host_compiler(word) for word in argument.words]
            changes.append(f"forwarded {written} to the host compiler")
        elif _is_for_linker(argument, in_region and "device-link" not in names):
            prefix = "-l" if argument.name == "library" else ""
            cleaned += [to_linker(prefix + item) for item in argument.value.split(",")]
            changes.append(f"forwarded {written} to the linker")
        elif argument.name == UNKNOWN and first.startswith("-isystem"):
            folder = first[len("-isystem") :]
            cleaned.append(Argument("system-include", folder, ["-isystem", folder]))
            changes.append("split -isystem from its folder")
        else:
            cleaned.append(argument)
    return cleaned


def _mistaken_by_nvcc(word: str) -> bool:
    return word.startswith(("-Werror", "-O", "-std=", "--std="))


def _is_for_linker(argument: Argument, in_region: bool) -> bool:
    # nvcc reorders a link line, which would move a library out of its --whole-archive pair.
    if argument.name == "library":
        return in_region
    if argument.name != INPUT:
        return False
    versioned = re.search(r"\.so(\.\d+)+$", argument.value) is not None
    return versioned or (in_region and argument.value.endswith(".a"))


def keep_last(arguments: list[Argument], name: str, changes: list[str]) -> list[Argument]:
    repeated = [argument for argument in arguments if argument.name == name]
    for earlier in repeated[:-1]:
        if earlier.value != repeated[-1].value:
            changes.append(f"dropped {' '.join(earlier.words)}: a later one overrides it")
    return [argument for argument in arguments if argument not in repeated[:-1]]


def settle_standard(arguments: list[Argument], least: int, changes: list[str]) -> list[Argument]:
    """Leave one -std, in nvcc's spelling, and no lower than torch needs."""
    settled = []
    for argument in keep_last(arguments, "std", changes):
        if argument.name == "std":
            settled += _standard(argument, least, changes)
        elif argument.name == "compiler-options" and "-std=" in argument.value:
            settled.append(_raise_inside(argument, least, changes))
        else:
            settled.append(argument)
    return settled


def _standard(argument: Argument, least: int, changes: list[str]) -> list[Argument]:
    wanted = standards.raised(argument.value, least)
    level = standards.level(wanted)
    own = f"c++{level:02}" if level else wanted
    if own == argument.value:
        return [argument]
    if wanted != argument.value:
        changes.append(f"raised -std={argument.value} to {wanted}, which torch needs")
    else:
        changes.append(f"gave nvcc -std={own} for -std={wanted}")
    for_host = [to_host_compiler(f"-std={wanted}")] if wanted.startswith("gnu") else []
    return [Argument("std", own, [f"-std={own}"]), *for_host]


def _raise_inside(argument: Argument, least: int, changes: list[str]) -> Argument:
    def replace(match: re.Match[str]) -> str:
        wanted = standards.raised(match[0], least)
        if wanted != match[0]:
            changes.append(f"raised -std={match[0]} to {wanted}, which torch needs")
        return wanted

    pattern = re.compile(r"(?<=-std=)(?:c|gnu)\+\+\w+")
    words = [pattern.sub(replace, word) for word in argument.words]
    return Argument(argument.name, pattern.sub(replace, argument.value), words)
