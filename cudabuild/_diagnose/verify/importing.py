"""Import a package in a process of its own, as a job would."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from pathlib import Path

from ..._batch.fixes import ON_A_GPU
from ..._core.finding import ERROR, WARNING, Finding
from ..._core.fix import Fix
from ..._core.process import Environ, run_and_capture
from ..._host.binaries import uses_torch
from ..._host.installed import Distribution
from .surroundings import Surroundings

_IMPORT = "import importlib, sys\nfor name in sys.argv[1:]: importlib.import_module(name)"
_NEEDS_GPU = re.compile(
    r"libcuda\.so[.\d]*: cannot open|libnvidia-ml|no NVIDIA driver|No CUDA GPUs|0 active drivers"
    r"|no CUDA-capable device|driver version is insufficient|Unknown compute capability"
)
_SECONDS = 600


def module_to_import(package: Distribution, surroundings: Surroundings) -> str | None:
    recipe = surroundings.recipes.named(package.name, package.version)
    if recipe and recipe.import_name:
        return recipe.import_name
    names = [name for name in package.top_level_modules if not name.startswith("test")]
    own = [name for name in names if name.lower() == package.name.replace("-", "_")]
    return next(iter([*own, *names]), None)


def check_import(
    package: Distribution,
    surroundings: Surroundings,
    environ: Environ,
    has_gpu: bool,
    fix_for: Callable[[str], Fix],
) -> Iterator[Finding]:
    """`fix_for` gives the fix for what a failed import printed."""
    target, module = surroundings.binaries.target, module_to_import(package, surroundings)
    if target is None or module is None:
        return
    needs_torch = any(map(uses_torch, surroundings.binaries.libraries_of(package)))
    modules = ["torch", module] if needs_torch and "." not in module else [module]
    result = run_and_capture(
        [str(target.executable), "-c", _IMPORT, *modules], environ, _SECONDS, Path("/")
    )
    if result.status == 0:
        return
    if _NEEDS_GPU.search(result.stderr) and not has_gpu:
        message = f"`import {module}` needs a GPU and its driver, so it was not tried to the end"
        fix = Fix.cudabuild("verify", package.name, launcher=ON_A_GPU)
        yield Finding("import-needs-gpu", WARNING, message, fix)
        return
    last = (result.stderr.strip() or f"it ended with status {result.status}").splitlines()[-1]
    yield Finding("import-fails", ERROR, f"`import {module}` fails: {last}", fix_for(result.stderr))
