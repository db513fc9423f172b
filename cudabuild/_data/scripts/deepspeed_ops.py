"""Print the DeepSpeed ops that the variables ask for, with the reason for any that cannot be built.

Runs in DeepSpeed's source folder, in its build's environment, and asks its own op builders.
"""

from __future__ import annotations

import contextlib
import importlib
import io
import json
import os
import re
import sys
from typing import Any

_WHAT_SUPPLIES = {"dskernels": "deepspeed-kernels", "CUTLASS": "nvidia-cutlass"}


def why_not(builder: Any) -> str:
    said = io.StringIO()
    with contextlib.redirect_stdout(said):
        if builder.is_compatible(verbose=True):
            return ""
    warnings = re.findall(r"\[WARNING\] *\S* *(.+)", said.getvalue())
    return "; ".join(warnings) or "DeepSpeed finds it incompatible with this machine"


def describe(name: str, builder: Any) -> dict[str, object]:
    reason = why_not(builder)
    sources = [] if reason else builder.sources()
    return {
        "name": name,
        "variable": builder.BUILD_VAR,
        "file": builder.absolute_name().rpartition(".")[2] + ".*so",
        "gpu": any(source.endswith(".cu") for source in sources),
        "reason": reason,
        "needs": next((wheel for word, wheel in _WHAT_SUPPLIES.items() if word in reason), ""),
    }


def is_asked_for(builder: Any) -> bool:
    return (os.environ.get(builder.BUILD_VAR) or os.environ.get("DS_BUILD_OPS") or "0") != "0"


sys.path[0] = os.getcwd()
sys.dont_write_bytecode = True
importlib.import_module("setuptools")  # as setup.py does: it supplies distutils from Python 3.12 on
builders = importlib.import_module("op_builder.all_ops").ALL_OPS
parts = []
for name, builder in builders.items():
    try:
        if is_asked_for(builder):
            parts.append(describe(name, builder))
    except Exception as error:  # it may be our way of asking, so the build itself decides
        print(f"the builder of {name} fails: {error!r}", file=sys.stderr)
print("\n" + json.dumps(parts))
