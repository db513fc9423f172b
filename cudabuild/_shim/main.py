"""Entry point of the launchers in a view: `VIEW ROLE ARGUMENTS...`."""

from __future__ import annotations

import os
import sys

from . import process
from .context import INSIDE_VARIABLE, Context


def main() -> int:
    view_dir, role, *words = sys.argv[1:]
    context = Context(view_dir)
    if role == "worker":
        from . import worker

        return worker.serve()
    if role == "ninja":
        from . import ninja

        return ninja.main(words, context)
    return _compiler(role, words, context)


def _compiler(role: str, words: list[str], context: Context) -> int:
    changes: list[str] = []
    if role == "nvcc":
        from . import nvcc

        argv, unit = nvcc.rewrite(words, context, changes)
    else:
        from . import host

        argv, unit = host.rewrite(role, words, context, changes)
    if os.environ.get("CUDABUILD_SHIM_PRINT"):
        import shlex

        print(shlex.join(argv))
        return 0
    changes = list(dict.fromkeys(changes))
    uses_nvcc = role == "nvcc" and "--version" not in words and "-V" not in words
    if changes or uses_nvcc:
        heard = context.tell(changes=changes, nvcc=uses_nvcc)
        # Without a parent only nvcc speaks: configure takes a word from cc for a failure.
        if changes and uses_nvcc and not heard:
            os.write(2, os.fsencode(f"cudabuild: {'; '.join(changes)}\n"))
    is_managed = context.build and INSIDE_VARIABLE not in os.environ
    if unit and is_managed and not unit.is_probe:
        from .compile import compile_unit

        return compile_unit(unit, context)
    return process.replace_with(argv, process.compiler_environment())
