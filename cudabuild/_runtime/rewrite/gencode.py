"""Which GPU code runs on which GPU, and the -gencode options of an nvcc line."""

from __future__ import annotations

import re

from .arguments import Argument, values
from .changes import Change

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

# These follow DEVICE_REQUIREMENT in torch/cuda/__init__.py of torch 2.14.1.
_JETSONS = (53, 62, 72, 87)
_JETSONS_THAT_RUN_SERVER_CODE = (72, 87)
_SERVER_CODE_ON_JETSON_SINCE = (13, 2)
CHOOSE_GPUS = ("generate-code", "gpu-architecture", "gpu-code")
_RENAMED = {101: 110}  # Thor, in CUDA 13


def runs_on(code: str, gpu: int, cuda: tuple[int, ...] = ()) -> bool:
    """Can `code` (sm_80, sm_90a, compute_75, ...) run on a GPU of capability `gpu` (86)?

    `cuda` is the toolkit's version. Without it, the answer is that for CUDA before 13.2.
    """
    match = re.fullmatch(r"(sm|compute|lto)_(\d{2,3})([af]?)", code)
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


def is_torch_extension(line: list[Argument]) -> bool:
    return any(value.startswith("TORCH_EXTENSION_NAME=") for value in values(line, "define-macro"))


def restore_for_torch(line: list[Argument], listed: str, changes: list[Change]) -> list[Argument]:
    """Give an extension's line the GPUs of TORCH_CUDA_ARCH_LIST, if torch has left them out.

    torch (2.14) adds none once any flag holds the letters "arch", as -march= or -I/research do.
    """
    is_chosen = any(argument.name in CHOOSE_GPUS for argument in line)
    if is_chosen or not is_torch_extension(line):
        return line
    words = listed.replace(";", " ").split()
    entries = [re.fullmatch(r"(\d+)\.(\d[af]?)(\+PTX)?", word) for word in words]
    if not entries or None in entries:  # only torch knows what a generation's name stands for
        return line
    codes = []
    for major, minor, ptx in (entry.groups() for entry in entries if entry):
        codes.append(f"sm_{major}{minor}")
        if ptx:
            codes.append(f"compute_{major}{minor}")
    changes.append(Change(kind="restored-gpus", subject=", ".join(codes)))
    written = [f"arch=compute_{code.partition('_')[2]},code={code}" for code in codes]
    return line + [Argument("generate-code", value, [f"-gencode={value}"]) for value in written]


def narrow(line: list[Argument], gpus: Sequence[int], changes: list[Change]) -> list[Argument]:
    """Drop each -gencode whose code runs on none of `gpus`, unless none would be left."""
    entries = [argument for argument in line if argument.name == "generate-code"]
    useless = [entry for entry in entries if not _may_be_needed(entry, gpus)]
    if not useless or len(useless) == len(entries):
        return line
    dropped = dict.fromkeys(code for entry in useless for code in _generated_codes(entry))
    changes.append(Change(kind="narrowed", subject=", ".join(dropped)))
    return [argument for argument in line if argument not in useless]


def _may_be_needed(entry: Argument, gpus: Sequence[int]) -> bool:
    codes = _generated_codes(entry)
    newest_rules = _SERVER_CODE_ON_JETSON_SINCE  # what runs under any toolkit stays
    return not codes or any(runs_on(code, gpu, newest_rules) for code in codes for gpu in gpus)


def _generated_codes(entry: Argument) -> list[str]:
    _, _, listed = entry.value.partition("code=")
    return re.findall(r"\w+", listed.partition("arch=")[0])
