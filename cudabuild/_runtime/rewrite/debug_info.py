"""What --debug and --lineinfo do to a command line."""

from __future__ import annotations

import re

from .arguments import INPUT, Argument, flatten, values
from .changes import Change
from .nvcc_flags import to_host_compiler
from .unit import is_probe

DEBUG, LINEINFO = "debug", "lineinfo"

_BUILD_VARIABLE = "CUDABUILD_SHIM_CHOICES"  # as choices.VARIABLE, which a view does not hold
_STRIPS = r"-s|-S|--strip-all|--strip-debug"
# ptxas refuses the first with -G, and warns of the second.
_PTXAS_OPTIMISES = r"(-O|--opt-level)[= ,]?\d|-lineinfo|--generate-line-info"
_LINKED_FILE = r"\.(o|a|so[.\d]*)$"


def for_nvcc(line: list[Argument], wanted: str, changes: list[Change]) -> list[Argument]:
    if any(map(is_probe, values(line, INPUT)[:1])):
        return line
    names = {argument.name for argument in line}
    lines = [Argument("generate-line-info", "", ["-lineinfo"])]
    if names & {"device-debug", "generate-line-info"}:
        lines = []
    if wanted == LINEINFO:
        return _changed(line, line, lines, wanted, changes)

    kept = [argument for argument in line if argument.name != "optimize"]
    kept = _without(kept, "linker-options", _STRIPS)
    kept = _without(kept, "compiler-options", "-s")
    added = [Argument("debug", "", ["-g"]), *map(to_host_compiler, _unoptimised(line))]
    codes = " ".join(values(line, "generate-code", "gpu-code", "gpu-architecture"))
    if names & {"dlink-time-opt", "lto"} or "lto_" in codes:
        changes.append(Change(kind="no-device-debug"))
        return _changed(line, kept, added + lines, wanted, changes)
    kept = [argument for argument in kept if argument.name != "generate-line-info"]
    if "dopt" not in names:  # with which the build asks for optimised code under -G
        kept = [argument for argument in kept if argument.name != "Ofast-compile"]
        kept = _without(kept, "ptxas-options", _PTXAS_OPTIMISES)
    return _changed(line, kept, [*added, Argument("device-debug", "", ["-G"])], wanted, changes)


def for_host(
    line: list[Argument], environ: dict[str, str], changes: list[Change]
) -> list[Argument]:
    """Only --debug bears on the host's code."""
    inputs = values(line, INPUT)
    has_sources = not all(re.search(_LINKED_FILE, name) for name in inputs)
    # A program that makes a library in one step keeps it in a cache of its own, by its own flags:
    # it would go on using the slow one after the debugging.
    is_for_other_cache = has_sources and values(line, "-shared") and _BUILD_VARIABLE not in environ
    if is_probe(inputs[0]) or is_for_other_cache:
        return line
    kept = []
    for argument in _without(line, "-Xlinker", _STRIPS):
        if argument.name.startswith("-Wl,"):
            word = _without_items(argument.name, _STRIPS)
            if word != "-Wl":
                kept.append(argument if word == argument.name else Argument(word, word, [word]))
        elif argument.name != "-s":
            kept.append(argument)
    words = ["-g", *_unoptimised(line)] if has_sources else []
    return _changed(line, kept, [Argument(word, word, [word]) for word in words], DEBUG, changes)


def _unoptimised(line: list[Argument]) -> list[str]:
    """The last -O wins. glibc warns of _FORTIFY_SOURCE without one, and -Wp comes after any -D."""
    is_fortified = any("_FORTIFY_SOURCE" in word for word in flatten(line))
    return ["-O0", "-Wp,-U_FORTIFY_SOURCE"] if is_fortified else ["-O0"]


def _without(line: list[Argument], name: str, pattern: str) -> list[Argument]:
    """Take what matches out of the lists that the option `name` passes on."""
    kept = []
    for argument in line:
        rest = _without_items(argument.value, pattern) if argument.name == name else argument.value
        if rest == argument.value:
            kept.append(argument)
        elif rest:
            kept.append(Argument(name, rest, [argument.words[0].partition("=")[0], rest]))
    return kept


def _without_items(listed: str, pattern: str) -> str:
    rest, count = re.subn(rf"(^|[, ])({pattern})(?=[, ]|$)", "", listed)
    return rest.lstrip(", ") if count else listed


def _changed(
    line: list[Argument],
    kept: list[Argument],
    added: list[Argument],
    wanted: str,
    changes: list[Change],
) -> list[Argument]:
    if dropped := [argument for argument in line if argument not in kept]:
        changes.append(Change(kind="dropped-for-debug", subject=" ".join(flatten(dropped))))
    if added:
        changes.append(Change(kind="debug-info", subject=" ".join(flatten(added)), result=wanted))
    return kept + added
