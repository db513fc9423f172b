"""Fit one file's GPUs to the instructions that ptxas has found in it."""

from __future__ import annotations

import re

from ..rewrite.arguments import Argument
from ..rewrite.retarget import listed_pairs, number, pair_for, with_codes
from .memory import Lesson

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

_NEEDS_NEWER = re.compile(r"error\s*:.* requires \.target sm_(\d+) or higher")
_NO_LONGER = re.compile(r"error\s*:.* is not supported on \.target sm_(\d+) and higher")
_UNSUPPORTED = re.compile(r"error\s*: (?:Instruction|Feature) '(.+?)' not supported on \.target")
# By the start of its name, the GPU whose own code (sm_90a) an instruction needs.
_SPECIFIC = {"wgmma": 90, "setmaxnreg": 90, "tcgen05": 100}


def learn(diagnostics: str, file: str) -> list[Lesson]:
    lessons = []
    if least := [int(found) for found in _NEEDS_NEWER.findall(diagnostics)]:
        lessons.append(Lesson(file=file, least=max(least)))
    instructions = {name.partition(".")[0] for name in _UNSUPPORTED.findall(diagnostics)}
    if specific := [gpu for name, gpu in _SPECIFIC.items() if name in instructions]:
        lessons.append(Lesson(file=file, specific=max(specific)))
    if below := _NO_LONGER.search(diagnostics):
        lessons.append(Lesson(file=file, below=int(below[1])))
    return lessons


def fit(
    line: list[Argument], lesson: Lesson, named: Sequence[int]
) -> tuple[list[Argument], str] | None:
    """Give the line and what to say of it. `named`: the GPUs that the user will not do without."""
    pairs = listed_pairs(line)
    if lesson.specific:
        own = f"sm_{lesson.specific}a"
        has_it = any(number(code) == lesson.specific for _, code in pairs)
        kept = [pair_for(own)] if has_it else []
        says = f"built {lesson.file} for {own} alone: no other GPU has its instructions"
    elif lesson.below:
        kept = [pair for pair in pairs if number(pair[0]) < lesson.below]
        says = f"built {lesson.file} only as old PTX: sm_{lesson.below} dropped its instructions"
        has_ptx = any(code.startswith("compute_") for _, code in kept)
        return (with_codes(line, kept), says) if has_ptx and kept != pairs else None
    else:
        kept = [pair for pair in pairs if number(pair[0]) >= lesson.least]
        left = ", ".join(code for virtual, code in pairs if (virtual, code) not in kept)
        says = f"left {left} out of {lesson.file}, whose instructions need sm_{lesson.least}"
    lost = {number(code) for _, code in pairs} - {number(code) for _, code in kept}
    if not kept or kept == pairs or lost & set(named):
        return None
    return with_codes(line, kept), says
