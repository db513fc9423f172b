"""Two things that old code expects of torch.utils.cpp_extension, and that now end in an error."""

from __future__ import annotations

import functools
import importlib.machinery
import os
import re
import sys

from ..rewrite.changes import Change
from ..rewrite.inputs import read_settings
from .reporting import report

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_LIST = "TORCH_CUDA_ARCH_LIST"
_FORGOTTEN_GPU = r"(2\.[01]|3\.[02]|Fermi|Kepler\+Tegra)(\+PTX)?"


def repair(builder: Any, list_at_start: str) -> None:
    """`list_at_start`: the architectures that the process was given, before its code set others."""
    if not read_settings(os.environ).get("repairs") or hasattr(builder, "_cudabuild_repaired"):
        return
    builder._cudabuild_repaired = True
    if hasattr(builder, "_import_module_from_library"):
        builder._import_module_from_library = _importable(builder._import_module_from_library)
    if hasattr(builder, "_get_cuda_arch_flags"):
        builder._get_cuda_arch_flags = _with_known_gpus(builder._get_cuda_arch_flags, list_at_start)


class _LoadedModules:
    """The last finder. With pybind11 before 3, `load(NAME)` also put NAME into sys.modules."""

    def __init__(self) -> None:
        self.by_name: dict[str, Any] = {}

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        loader: Any = self
        return importlib.machinery.ModuleSpec(name, loader) if name in self.by_name else None

    def create_module(self, spec: Any) -> None:
        """The import system makes a blank one."""

    def exec_module(self, blank: Any) -> None:
        says = f"let `import {blank.__name__}` find what torch's load() has built, as it once did"
        report(os.environ, Change(kind="repaired", subject=says))
        sys.modules[blank.__name__] = self.by_name[blank.__name__]


def _importable(load: Callable[..., Any]) -> Callable[..., Any]:
    loaded = _LoadedModules()

    @functools.wraps(load)
    def load_and_keep(*arguments: Any, **keywords: Any) -> Any:
        module = load(*arguments, **keywords)
        if isinstance(module, type(sys)):  # else it is the path of a library of operators
            loaded.by_name[module.__name__] = module
            if loaded not in sys.meta_path:
                sys.meta_path.append(loaded)
        return module

    return load_and_keep


def _with_known_gpus(flags_for: Callable[..., Any], list_at_start: str) -> Callable[..., Any]:
    @functools.wraps(flags_for)
    def without_forgotten(*arguments: Any, **keywords: Any) -> Any:
        written = os.environ.get(_LIST, "")
        names = written.replace(";", " ").split()
        forgotten = [name for name in names if re.fullmatch(_FORGOTTEN_GPU, name)]
        if forgotten and written != list_at_start:
            kept = [name for name in names if name not in forgotten]
            os.environ[_LIST] = ";".join(kept) or list_at_start
            report(os.environ, Change(kind="dropped-gpus", subject=", ".join(forgotten)))
        return flags_for(*arguments, **keywords)

    return without_forgotten
