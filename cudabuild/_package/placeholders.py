"""Fill in {cuda.root} and the like in a recipe's values."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping

from .._core.archs import Arch
from .._core.versions import format_version
from .._toolchain.view import View

_PLACEHOLDER = r"\{(view|\w+\.\w+)\}"
_GENERAL = "view cc.path jobs.count archs.bazel archs.torch archs.plain archs.numbers".split()
_OF_A_COMPONENT = "prefix root include version major lib".split()


def placeholder_names(components: Iterable[str]) -> set[str]:
    return {*_GENERAL, *(f"{name}.{part}" for name in components for part in _OF_A_COMPONENT)}


def fill_placeholders(templates: Mapping[str, str], view: View, jobs: int = 1) -> dict[str, str]:
    """A value that names a missing part is left out."""
    known = {**_values(view), "jobs.count": str(jobs)} if templates else {}
    return {
        name: re.sub(_PLACEHOLDER, lambda match: known[match[1]], template)
        for name, template in templates.items()
        if all(key in known for key in re.findall(_PLACEHOLDER, template))
    }


def _values(view: View) -> dict[str, str]:
    toolchain, archs = view.toolchain, view.toolchain.architectures.archs
    known = {
        "view": str(view.folder),
        "archs.bazel": ",".join(f"{'compute' if a.ptx else 'sm'}_{a.compact}" for a in archs),
        "archs.torch": ";".join(arch.for_torch for arch in toolchain.architectures.torch_list),
        "archs.plain": ";".join(map(str, archs)),
        "archs.numbers": ";".join(dict.fromkeys(str(Arch(arch.number)) for arch in archs)),
    }
    if toolchain.cc:
        known["cc.path"] = toolchain.cc.command[0]
    for name, component in toolchain.components.items():
        # Bazel's rules_ml_toolchain looks for a library beside the toolkit in lib only.
        lib_folders = ("lib", "lib64") if name == "cuda" else ("lib",)
        known[f"{name}.prefix"] = str(view.prefix_of(component, lib_folders))
        known[f"{name}.root"] = str(component.root)
        known[f"{name}.include"] = str(component.include)
        known[f"{name}.version"] = format_version(component.version)
        known[f"{name}.major"] = format_version(component.version[:1])
        if component.lib:
            known[f"{name}.lib"] = str(component.lib)
    return known
