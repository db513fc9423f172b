"""Which GPU code runs on which GPU, and the subtraction of the rest from an nvcc line."""

from __future__ import annotations

import re

from .nvcc_line import Argument

_CODE = re.compile(r"(sm|compute|lto)_(\d{2,3})([af]?)")
# These follow DEVICE_REQUIREMENT in torch/cuda/__init__.py of torch 2.14.1.
_JETSONS = (53, 62, 72, 87)
_JETSONS_THAT_RUN_SERVER_CODE = (72, 87)
_SERVER_CODE_ON_JETSON_SINCE = (13, 2)
_RENAMED = {101: 110}  # Thor, in CUDA 13


def runs_on(code: str, gpu: int, cuda: tuple[int, ...] = ()) -> bool:
    """Can `code` (sm_80, sm_90a, compute_75, ...) run on a GPU of capability `gpu` (86)?

    `cuda` is the toolkit's version. Without it, the answer is that for CUDA before 13.2.
    """
    match = _CODE.fullmatch(code)
    if not match:
        return True  # what we cannot judge stays
    kind, built, suffix = match[1], int(match[2]), match[3]
    if kind != "sm" and not suffix and built <= gpu:
        return True  # the driver compiles it for any later GPU
    built, gpu = _RENAMED.get(built, built), _RENAMED.get(gpu, gpu)
    if built == gpu:
        return True
    if suffix == "a" or built in _JETSONS or built // 10 != gpu // 10 or built > gpu:
        return False
    if gpu in _JETSONS:
        return gpu in _JETSONS_THAT_RUN_SERVER_CODE and cuda >= _SERVER_CODE_ON_JETSON_SINCE
    return True


def codes(argument: Argument) -> list[str]:
    _, _, listed = argument.value.partition("code=")
    return re.findall(r"\w+", listed.partition("arch=")[0])


def narrow(arguments: list[Argument], targets: list[int], changes: list[str]) -> list[Argument]:
    def is_useless(argument: Argument) -> bool:
        made = codes(argument)
        # What runs under any toolkit stays.
        return bool(made) and not any(
            runs_on(code, gpu, _SERVER_CODE_ON_JETSON_SINCE) for code in made for gpu in targets
        )

    entries = [argument for argument in arguments if argument.name == "generate-code"]
    useless = [entry for entry in entries if is_useless(entry)]
    if not useless or len(useless) == len(entries):
        return arguments
    dropped = ", ".join(dict.fromkeys(code for entry in useless for code in codes(entry)))
    changes.append(f"left out {dropped}: no target GPU runs it")
    return [argument for argument in arguments if argument not in useless]
