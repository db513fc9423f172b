"""On a node with no GPU, answer a build's questions about one from the target architectures.

Only the package's own code gets these answers: torch itself would go on to start the driver.
"""

from __future__ import annotations

import functools
import json
import os
import sys
import types

from ..rewrite.changes import Change
from .imports import after_import
from .reporting import report

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from typing import Any

VARIABLE = "CUDABUILD_ABSENT_GPU"  # JSON: the `source` folder, and the `gpus` as numbers


def gpu_name(gpu: int) -> str:
    return f"Target GPU sm_{gpu}"


def report_answer(environ: Mapping[str, str], question: str) -> None:
    report(environ, Change(kind="answered-for-gpu", subject=question))


@functools.lru_cache  # once in a process
def start() -> None:
    after_import("torch", _stand_in)


def _stand_in(torch: Any) -> None:
    told = json.loads(os.environ[VARIABLE])
    gpus: list[int] = told["gpus"]

    def chosen(device: Any) -> int:
        index = device if isinstance(device, int) else str(device).partition(":")[2]
        return gpus[int(index or 0)]

    def properties(device: Any = None) -> Any:
        major, minor = divmod(chosen(device), 10)
        return types.SimpleNamespace(name=gpu_name(chosen(device)), major=major, minor=minor)

    answers: dict[str, Callable[..., Any]] = {
        "is_available": lambda: True,
        "device_count": lambda: len(gpus),
        "current_device": lambda: 0,
        "get_device_capability": lambda device=None: divmod(chosen(device), 10),
        "get_device_name": lambda device=None: gpu_name(chosen(device)),
        "get_device_properties": properties,
    }
    for name, answer in answers.items():
        real = getattr(torch.cuda, name)
        setattr(torch.cuda, name, _for_own_code(real, answer, told["source"]))


def _for_own_code(real: Callable[..., Any], answer: Callable[..., Any], source: str) -> Any:
    @functools.wraps(real)
    def call(*arguments: Any, **keywords: Any) -> Any:
        file = sys._getframe(1).f_code.co_filename  # setuptools runs setup.py as <string>
        is_installed = "-packages/" in os.path.abspath(file)[len(source) :]
        if is_installed or not os.path.abspath(file).startswith(source + "/"):
            return real(*arguments, **keywords)
        report_answer(os.environ, f"torch.cuda.{real.__name__}()")
        return answer(*arguments, **keywords)

    return call
