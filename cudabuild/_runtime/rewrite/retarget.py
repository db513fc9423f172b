"""Build for the target GPUs where a package's own list is older than they, or than nvcc, are."""

from __future__ import annotations

import re

from .arguments import Argument, values
from .changes import Change
from .gencode import CHOOSE_GPUS, is_torch_extension, runs_on
from .inputs import RewriteSettings

_CODE = re.compile(r"(?:sm|compute)_(\d{2,3})([af]?)")
_FOR_ONE_GPU = ("ptx", "cubin", "optix-ir", "ltoir", "preprocess")  # nvcc refuses a list there


def retarget(
    line: list[Argument], settings: RewriteSettings, changes: list[Change]
) -> list[Argument]:
    if values(line, "gpu-architecture")[-1:] == ["native"] and not settings.sees_gpu:
        changes.append(Change(kind="native-gpus", subject=", ".join(settings.targets)))
        return with_codes(line, [pair_for(code) for code in settings.targets])
    pairs = listed_pairs(line)
    if not pairs:
        return line
    kept = [pair for pair in pairs if all(number(code) in settings.buildable for code in pair)]
    # A list with GPU-specific code, or with none as old as a target, leaves that out on purpose.
    is_specific = any(code[-1] in "af" for _, code in kept)
    oldest = min(number(code) for _, code in pairs)
    # An extension that only has PTX for a GPU would wait for the driver to compile it in each job.
    serving = [code for _, code in kept if code[:2] == "sm" or not is_torch_extension(line)]
    added = [
        code
        for code in settings.targets
        if number(code) >= oldest
        and not (is_specific or any(runs_on(one, number(code)) for one in serving))
    ]
    if any(argument.name in _FOR_ONE_GPU for argument in line):
        added = [] if kept else sorted(added, key=number)[:1]
    if (kept == pairs and not added) or not (kept or added):
        return line
    if dropped := dict.fromkeys(pair[1] for pair in pairs if pair not in kept):
        changes.append(Change(kind="dropped-gpus", subject=", ".join(dropped)))
    if added:
        changes.append(Change(kind="added-gpus", subject=", ".join(added)))
    return with_codes(line, [*kept, *map(pair_for, added)])


def listed_pairs(line: list[Argument]) -> list[tuple[str, str]]:
    """Give each code with the virtual architecture that it is made from; none if one is unknown."""
    pairs: list[tuple[str, str]] = []
    for value in values(line, "generate-code"):
        arch, _, codes = value.partition("code=")
        virtual = arch.partition("arch=")[2].strip(',"')
        pairs += [(virtual, code) for code in re.findall(r"\w+", codes)] or [("", "")]
    for arch in values(line, "gpu-architecture")[-1:]:
        virtual = arch.replace("sm_", "compute_")
        named = re.findall(r"\w+", " ".join(values(line, "gpu-code")))
        pairs += [(virtual, code) for code in named or (arch, virtual)]
    is_understood = all(_CODE.fullmatch(code) for pair in pairs for code in pair)
    return list(dict.fromkeys(pairs)) if is_understood else []


def with_codes(line: list[Argument], pairs: list[tuple[str, str]]) -> list[Argument]:
    """Give the line with these codes and no others."""
    written = (f"arch={virtual},code={code}" for virtual, code in dict.fromkeys(pairs))
    rest = [argument for argument in line if argument.name not in CHOOSE_GPUS]
    return rest + [Argument("generate-code", value, [f"-gencode={value}"]) for value in written]


def pair_for(code: str) -> tuple[str, str]:
    return code.replace("sm_", "compute_"), code


def number(code: str) -> int:
    return int(code.partition("_")[2].rstrip("af"))
