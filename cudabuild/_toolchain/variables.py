"""The variables that a toolchain gives a build, each with its reason."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from .._core.process import Environ, path_entries
from .._core.versions import format_version
from .model import Toolchain
from .view import View
from .view_layout import HOST_INCLUDE

_INTERPRETER_OPTIMISATION = r"-O\w*|-DNDEBUG|-fwrapv|-fno-strict-overflow"


class Variable(NamedTuple):
    value: str
    reason: str
    prepended: tuple[str, ...] = ()


def toolchain_variables(view: View, environ: Environ, shims_compilers: bool) -> dict[str, Variable]:
    """Give those that replace the user's: the user's values have gone into the toolchain."""
    toolchain, chosen = view.toolchain, view.toolchain.architectures
    variables = dict(_components(view))
    for name, role, compiler in (("CC", "cc", toolchain.cc), ("CXX", "cxx", toolchain.cxx)):
        if compiler and shims_compilers:
            reason = f"the shim for {compiler.command[0]} ({compiler.origin})"
            variables[name] = Variable(view.shim(role), reason)
        elif compiler:
            variables[name] = Variable(compiler.command[0], "Bazel sandboxes and caches by itself")
    if toolchain.cuda:
        variables["CUDACXX"] = Variable(view.shim("nvcc"), "the shim for nvcc")
    for name, folders in _search_paths(view).items():
        value = ":".join([*folders, *path_entries(name, environ)])
        variables[name] = Variable(value, "the view comes first", tuple(folders))
    if toolchain.cuda and chosen.archs:
        listed = ";".join(arch.for_torch for arch in chosen.torch_list)
        variables["TORCH_CUDA_ARCH_LIST"] = Variable(listed, str(chosen.origin))
    return variables


def _components(view: View) -> Iterator[tuple[str, Variable]]:
    for component in view.toolchain.components.values():
        kind = view.toolchain.kinds[component.name]
        reason = f"{kind.title} {format_version(component.version)} from {component.origin}"
        root = view.folder if kind.name == "cuda" else view.prefix_of(component)
        is_view = root == view.folder
        for names, value in (
            (kind.export_root, root),
            (kind.export_include, root / "include" if is_view else component.include),
            (kind.export_lib, root / "lib64" if is_view else component.lib),
        ):
            yield from ((name, Variable(str(value), reason)) for name in names)


def _search_paths(view: View) -> dict[str, list[str]]:
    """Through these, headers and libraries reach a package that reads no other variable."""
    folder, torch = view.folder, view.toolchain.torch
    paths = {
        "PATH": [f"{folder}/bin"],
        "CPATH": [f"{folder}/include"],
        "LIBRARY_PATH": [f"{folder}/lib64", f"{folder}/lib64/stubs"],
        "CMAKE_PREFIX_PATH": [str(folder)],
    }
    if "include/cccl" in view.links:
        paths["CPATH"].append(f"{folder}/include/cccl")
    if torch:
        paths["CMAKE_PREFIX_PATH"].append(f"{torch.folder}/share/cmake")
    if any(path.startswith(HOST_INCLUDE) for path in view.links):
        paths["C_INCLUDE_PATH"] = paths["CPLUS_INCLUDE_PATH"] = [f"{folder}/{HOST_INCLUDE}"]
    return paths


def default_variables(toolchain: Toolchain) -> Iterator[tuple[str, Variable]]:
    """Yield those that are set only if the user has not set them."""
    archs, reason = toolchain.architectures.archs, str(toolchain.architectures.origin)
    if toolchain.cuda and toolchain.cxx:
        yield "CUDAHOSTCXX", Variable(toolchain.cxx.command[0], str(toolchain.cxx.origin))
    if toolchain.cuda and archs:
        yield "CUDAARCHS", Variable(";".join(arch.for_cmake for arch in archs), reason)
        yield "NVCC_GENCODE", Variable(" ".join(arch.gencode for arch in archs), reason)
    outside = "a ccache outside the shim would return stale objects"
    yield "TORCH_NO_COMPILER_WRAPPER", Variable("1", outside)
    yield "CCACHE_DISABLE", Variable("1", outside)


def restored_optimisation(cflags: Sequence[str], environ: Environ) -> dict[str, Variable]:
    """setuptools (84 at least) lets an exported CFLAGS or CXXFLAGS replace the interpreter's."""
    own = list(
        dict.fromkeys(flag for flag in cflags if re.fullmatch(_INTERPRETER_OPTIMISATION, flag))
    )
    restored = {}
    for name in ("CFLAGS", "CXXFLAGS"):
        value = environ.get(name)
        if own and value is not None and not re.search(r"(^|\s)-O", value):
            reason = f"the exported {name} would have dropped the interpreter's"
            restored[name] = Variable(" ".join([*own, value]), reason)
    return restored
