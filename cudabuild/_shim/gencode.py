"""Which GPU code runs on which GPU, and the subtraction of the rest from an nvcc line."""

from __future__ import annotations

import re

from .nvcc_line import Argument

_CODE = re.compile(r"(sm|compute|lto)_(\d{2,3})([af]?)")


def runs_on(code: str, target: int) -> bool:
    """Can `code` (sm_80, sm_90a, compute_75, ...) run on a GPU of capability `target` (86)?"""
    match = _CODE.fullmatch(code)
    if not match:
        return True  # what we cannot judge stays
    kind, built, suffix = match[1], int(match[2]), match[3]
    if suffix == "a":
        return built == target
    if kind == "sm" or suffix == "f":
        return built // 10 == target // 10 and built <= target
    return built <= target


def codes(argument: Argument) -> list[str]:
    _, _, listed = argument.value.partition("code=")
    return re.findall(r"\w+", listed.partition("arch=")[0])


def narrow(arguments: list[Argument], targets: list[int], changes: list[str]) -> list[Argument]:
    def is_useless(argument: Argument) -> bool:
        made = codes(argument)
        return bool(made) and not any(runs_on(code, gpu) for code in made for gpu in targets)

    entries = [argument for argument in arguments if argument.name == "generate-code"]
    useless = [entry for entry in entries if is_useless(entry)]
    if not useless or len(useless) == len(entries):
        return arguments
    dropped = ", ".join(dict.fromkeys(code for entry in useless for code in codes(entry)))
    changes.append(f"left out {dropped}: no target GPU runs it")
    return [argument for argument in arguments if argument not in useless]
