"""The variables that a toolchain gives a build, each with its reason."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from .._core.process import Environ
from .._core.versions import format_version
from .._runtime.execute.cmake_folder import ARCHS_VARIABLE
from .._runtime.rewrite import search_paths
from .._runtime.rewrite.remembered import VIEW_VARIABLE
from .model import Component, Rank, Toolchain
from .view import View

FLAG_VARIABLES = ("CFLAGS", "CXXFLAGS")
_INTERPRETER_OPTIMISATION = r"-O\w*|-DNDEBUG|-fwrapv|-fno-strict-overflow"
_LIBS = ("lib", "lib64")


class Variable(NamedTuple):
    value: str
    reason: str
    prepended: tuple[str, ...] = ()  # our entries in a search path, at either end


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
    variables |= _search_paths(view, environ)
    variables[VIEW_VARIABLE] = Variable(str(view.folder), "for the shims of other views")
    if toolchain.cuda and chosen.archs and not environ.get("CUDAARCHS"):
        listed = ";".join(arch.for_cmake for arch in chosen.archs)
        how = "stated" if chosen.stated else "found"
        variables[ARCHS_VARIABLE] = Variable(f"{how} {listed}", "for CMake's build folders")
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


def _search_paths(view: View, environ: Environ) -> dict[str, Variable]:
    """Through these, headers and libraries reach a package that reads no other variable."""
    folder, torch = str(view.folder), view.toolchain.torch
    libraries = {
        os.path.basename(path): target
        for path, target in view.links.items()
        if os.path.dirname(path) == "lib64"
    }
    on_library_path = search_paths.split(environ.get("LIBRARY_PATH", ""))
    # With the folder on all three, gcc ranks it as it does the last of them.
    last = {
        name: [f"{folder}/{search_paths.LAST_HEADERS}"] for name in search_paths.HEADER_VARIABLES
    }
    last["LIBRARY_PATH"] = search_paths.library_folders(folder, on_library_path, libraries)
    last["CMAKE_PREFIX_PATH"] = [folder, f"{torch.folder}/share/cmake"] if torch else [folder]
    first = {
        **dict.fromkeys(search_paths.HEADER_VARIABLES, f"{folder}/include"),
        "LIBRARY_PATH": f"{folder}/lib",
        "CMAKE_PREFIX_PATH": folder,
    }
    path = ":".join([f"{folder}/bin", *search_paths.split(environ.get("PATH", ""))])
    variables = {"PATH": Variable(path, "the view comes first", (f"{folder}/bin",))}
    for name, ours in last.items():
        users = search_paths.split(environ.get(name, ""))
        if overruled := _find_overruled(view.toolchain, name, users):
            added = list(dict.fromkeys([first[name], *ours]))
            reason = f"the view comes first, for the {overruled.name} from {overruled.origin}"
            variables[name] = Variable(
                ":".join([added[0], *users, *added[1:]]), reason, tuple(added)
            )
        else:
            variables[name] = Variable(
                ":".join([*users, *ours]), "the view comes last", tuple(ours)
            )
    return variables


def _find_overruled(toolchain: Toolchain, variable: str, folders: list[str]) -> Component | None:
    """Find a component of which `folders` have another copy than the one that a build must get.

    That is one from --root, or torch's own in place of another installation.
    """
    for component in toolchain.components_in_view:
        kind, library = toolchain.kinds[component.name], component.library
        is_torchs = component == toolchain.torch_copies.get(component.name) and kind.loaded_by_torch
        if kind.host or not (component.rank is Rank.SETTING or is_torchs):
            continue
        for folder in folders:
            if variable == "LIBRARY_PATH":
                theirs, ours = f"{folder}/lib{kind.library}.so", f"{component.lib}/{library}"
            else:
                include = f"{folder}/include" if variable == "CMAKE_PREFIX_PATH" else folder
                theirs, ours = f"{include}/{kind.header}", f"{component.include}/{kind.header}"
            if not os.path.exists(theirs) or os.path.realpath(theirs) == os.path.realpath(ours):
                continue
            prefix = folder if variable == "CMAKE_PREFIX_PATH" else os.path.dirname(folder)
            if not is_torchs or any(os.path.exists(f"{prefix}/{lib}/{library}") for lib in _LIBS):
                return component
    return None


def default_variables(toolchain: Toolchain) -> Iterator[tuple[str, Variable]]:
    """Yield those that are set only if the user has not set them."""
    archs, reason = toolchain.architectures.archs, str(toolchain.architectures.origin)
    cxx = toolchain.cxx
    if toolchain.cuda and cxx and all(word.startswith("-") for word in cxx.command[1:2]):
        yield "CUDAHOSTCXX", Variable(cxx.command[0], str(cxx.origin))  # never `distcc` alone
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
    for name in FLAG_VARIABLES:
        value = environ.get(name)
        if own and value is not None and not re.search(r"(^|\s)-O", value):
            reason = f"the exported {name} would have dropped the interpreter's"
            restored[name] = Variable(" ".join([*own, value]), reason)
    return restored
