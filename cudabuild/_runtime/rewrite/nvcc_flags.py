"""Make an nvcc line one that nvcc accepts, with the meaning that its author intended."""

from __future__ import annotations

import re

from .arguments import INPUT, Argument
from .changes import Change
from .nvcc_line import HOST, UNKNOWN
from .standards import parse_standard, raise_standard

_FORWARDS_BY_ITSELF = ("forward-unknown-to-host-compiler", "forward-unknown-opts")
_MISREAD_BY_NVCC = ("-Werror", "-O", "-std=", "--std=")  # even when it forwards by itself
_OPENS_REGION = ("--whole-archive", "-whole-archive", "-Bstatic", "--push-state")
_CLOSES_REGION = ("--no-whole-archive", "-no-whole-archive", "-Bdynamic", "--pop-state")


def to_host_compiler(word: str) -> Argument:
    """Wrap a word in -Xcompiler, which is unescaped, split at commas and given to a shell."""
    is_plain = re.fullmatch(r"[\w@%+=:,./-]*", word)
    for_shell = word if is_plain else "'" + word.replace("'", "'\\''") + "'"
    value = re.sub(r'[\\,"]', r"\\\g<0>", for_shell)
    return Argument("compiler-options", value, ["-Xcompiler", value])


def to_linker(listed: str) -> Argument:
    """Wrap a comma-separated list of linker options for nvcc."""
    if re.fullmatch(r"[\w@%+=:,./$-]*", listed):
        return Argument("linker-options", listed, ["-Xlinker", listed])
    return to_host_compiler(f"-Wl,{listed}")  # -Xlinker would split it at spaces


def forward_host_flags(line: list[Argument], strip: bool, changes: list[Change]) -> list[Argument]:
    """Forward, or strip, the options that only the host compiler or linker knows."""
    names = {argument.name for argument in line}
    nvcc_forwards = not strip and any(name in names for name in _FORWARDS_BY_ITSELF)
    result: list[Argument] = []
    in_region = False
    for argument in line:
        first, written = argument.words[0], " ".join(argument.words)
        is_host = argument.name == HOST
        if is_host and strip:
            changes.append(Change(kind="stripped", subject=written))
        elif is_host and first.startswith("-Wl,") and not nvcc_forwards:
            for option in first.split(","):
                if option in _OPENS_REGION + _CLOSES_REGION:
                    in_region = option in _OPENS_REGION
            result.append(to_linker(first[len("-Wl,") :]))
            changes.append(Change(kind="to-linker", subject=written))
        elif is_host and (not nvcc_forwards or first.startswith(_MISREAD_BY_NVCC)):
            result += [to_host_compiler(word) for word in argument.words]
            changes.append(Change(kind="to-compiler", subject=written))
        elif _must_go_to_linker(argument, in_region and "device-link" not in names):
            prefix = "-l" if argument.name == "library" else ""
            result += [to_linker(prefix + item) for item in argument.value.split(",")]
            changes.append(Change(kind="to-linker", subject=written))
        elif argument.name == UNKNOWN and first.startswith("-isystem"):
            folder = first[len("-isystem") :]
            result.append(Argument("system-include", folder, ["-isystem", folder]))
            changes.append(Change(kind="split-isystem"))
        else:
            result.append(argument)
    return result


def _must_go_to_linker(argument: Argument, in_region: bool) -> bool:
    # nvcc reorders a link line, which would move a library out of its --whole-archive pair.
    if argument.name == "library":
        return in_region
    if argument.name != INPUT:
        return False
    is_versioned = ".so." in argument.value and re.search(r"\.so(\.\d+)+$", argument.value)
    return bool(is_versioned) or (in_region and argument.value.endswith(".a"))


def keep_last(line: list[Argument], name: str, changes: list[Change]) -> list[Argument]:
    """Drop all but the last of an option that nvcc takes only once."""
    repeated = [argument for argument in line if argument.name == name]
    overridden = repeated[:-1]
    for argument in overridden:
        if argument.value != repeated[-1].value:
            changes.append(Change(kind="overridden", subject=" ".join(argument.words)))
    return [argument for argument in line if argument not in overridden]


def settle_standard(line: list[Argument], least: int, changes: list[Change]) -> list[Argument]:
    """Leave one -std, in nvcc's spelling, and no lower than `least`."""
    settled = []
    for argument in keep_last(line, "std", changes):
        if argument.name == "std":
            settled += _settle_own_standard(argument, least, changes)
        elif argument.name == "compiler-options" and "-std=" in argument.value:
            settled.append(_raise_host_standard(argument, least, changes))
        else:
            settled.append(argument)
    return settled


def _settle_own_standard(argument: Argument, least: int, changes: list[Change]) -> list[Argument]:
    wanted = raise_standard(argument.value, least)
    year = parse_standard(wanted)
    for_nvcc = f"c++{year:02}" if year else wanted
    if for_nvcc == argument.value:
        return [argument]
    if wanted != argument.value:
        changes.append(Change(kind="raised-standard", subject=argument.value, result=wanted))
    else:
        changes.append(Change(kind="respelt-standard", subject=wanted, result=for_nvcc))
    settled = [Argument("std", for_nvcc, [f"-std={for_nvcc}"])]
    if wanted.startswith("gnu"):
        settled.append(to_host_compiler(f"-std={wanted}"))
    return settled


def _raise_host_standard(argument: Argument, least: int, changes: list[Change]) -> Argument:
    def replace(match: re.Match[str]) -> str:
        wanted = raise_standard(match[0], least)
        if wanted != match[0]:
            changes.append(Change(kind="raised-standard", subject=match[0], result=wanted))
        return wanted

    pattern = re.compile(r"(?<=-std=)(?:c|gnu)\+\+\w+")
    words = [pattern.sub(replace, word) for word in argument.words]
    return Argument(argument.name, pattern.sub(replace, argument.value), words)
