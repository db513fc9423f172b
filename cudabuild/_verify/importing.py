"""Import a package in a process of its own, as a job would."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path

from .._check.scope import Scope
from .._explain.diagnose import diagnose_text
from .._model import ERROR, WARNING, Finding
from .._survey.installed import Distribution
from .._survey.programs import ask
from .._textfile import peek
from . import binary
from .package import libraries_of

_IMPORT = "import importlib, sys\nfor name in sys.argv[1:]: importlib.import_module(name)"
_NEEDS_GPU = re.compile(
    r"libcuda\.so[.\d]*: cannot open|libnvidia-ml|no NVIDIA driver|No CUDA GPUs|0 active drivers"
    r"|no CUDA-capable device|driver version is insufficient|Unknown compute capability"
)
_SECONDS = 600


def module_names(distribution: Distribution, scope: Scope) -> list[str]:
    recipe = scope.situation.recipes.named(distribution.name)
    if recipe and recipe.import_name:
        return [recipe.import_name]
    site, own = distribution.info.parent, distribution.name.replace("-", "_")
    paths = [file.relative_to(site).parts for file in distribution.files]
    tops = [parts[0] for parts in paths if parts[1:] == ("__init__.py",)]
    tops += [
        parts[0].partition(".")[0]
        for parts in paths
        if len(parts) == 1 and parts[0].endswith((".so", ".py"))
    ]
    tops += peek(distribution.info / "top_level.txt").split()
    names = [
        name
        for name in dict.fromkeys(tops)
        if name.isidentifier() and not name.startswith(("test", "__"))
    ]
    return [name for name in names if name.lower() == own] or names[:1]


def check_import(
    distribution: Distribution, scope: Scope, job_lines: list[str]
) -> Iterator[Finding]:
    situation, names = scope.situation, module_names(distribution, scope)
    if situation.target is None or not names:
        return
    first = ["torch"] if any(map(binary.uses_torch, libraries_of(distribution))) else []
    argv = [str(situation.target.python), "-c", _IMPORT, *first, *names]
    answer = ask(argv, situation.environ, _SECONDS, Path("/"))
    if answer.status == 0:
        return
    if _NEEDS_GPU.search(answer.err) and not situation.machine.gpus:
        message = f"`import {names[0]}` needs a GPU and its driver, so it was not tried to the end"
        yield Finding(
            "import-needs-gpu",
            WARNING,
            message,
            f"srun --gpus=1 cudabuild verify {distribution.name}",
        )
        return
    found = diagnose_text(answer.err, scope)[0]
    last = (answer.err.strip() or f"it ended with status {answer.status}").splitlines()[-1]
    fix = (
        " && ".join(job_lines)
        if job_lines and found.code in ("unknown", "no-toolkit")
        else found.fix
    )
    yield Finding("import-fails", ERROR, f"`import {names[0]}` fails: {last}", fix)
