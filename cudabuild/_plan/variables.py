"""The variables that a build gets, each with its reason."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from .._archs import Arch
from .._model import Component, Toolchain
from .._storage import digest
from .._survey.command import Kind
from .._survey.programs import entries
from .._survey.situation import Situation
from .._survey.subjects import Subject
from .._versions import dotted
from .jobs import Jobs
from .jobs import choose as choose_jobs
from .view import View
from .view_layout import HOST_INCLUDE

_COMMANDS_OF_SETUPTOOLS = (Kind.PIP, Kind.UV_PIP, Kind.UV_PROJECT, Kind.FRONTEND, Kind.SETUP)


class Variable(NamedTuple):
    value: str
    reason: str
    prepended: tuple[str, ...] = ()


def prefix_of(component: Component, situation: Situation, view: View) -> Path:
    """A folder with include/HEADER and an unversioned library in lib or lib64."""
    kind, root = situation.kinds[component.name], component.root
    libraries = [root / lib / f"lib{kind.library}.so" for lib in ("lib", "lib64")]
    has_library = not kind.library or any(map(os.path.exists, libraries))
    is_classic = has_library and (root / "include" / kind.header).exists()
    is_ours = root.is_relative_to(situation.storage.state)
    return root if (is_classic and not is_ours) or kind.host else view.folder


def _prefix_with_lib(component: Component, situation: Situation, view: View) -> Path:
    """As `prefix_of`, but lib64 will not do: Bazel's rules_ml_toolchain looks in lib only."""
    kind, prefix = situation.kinds[component.name], prefix_of(component, situation, view)
    is_usual = component.name == "cuda" or kind.host or not kind.library
    return prefix if is_usual or (prefix / f"lib/lib{kind.library}.so").exists() else view.folder


def for_toolchain(
    situation: Situation, toolchain: Toolchain, view: View, jobs: Jobs
) -> dict[str, Variable]:
    environ = situation.environ
    variables = dict(_components(situation, toolchain, view))
    for name, role, compiler in (("CC", "cc", toolchain.cc), ("CXX", "cxx", toolchain.cxx)):
        if compiler and situation.command.verb.startswith(("bazel", "build.py")):
            variables[name] = Variable(compiler.command[0], "Bazel sandboxes and caches by itself")
        elif compiler:
            reason = f"the shim for {compiler.command[0]} ({compiler.origin})"
            variables[name] = Variable(view.shim(role), reason)
    if toolchain.cuda:
        variables["CUDACXX"] = Variable(view.shim("nvcc"), "the shim for nvcc")
    for name, folders in _search_paths(situation, view).items():
        value = ":".join([*folders, *entries(name, environ)])
        variables[name] = Variable(value, "the view comes first", tuple(folders))
    variables["MAX_JOBS"] = Variable(str(jobs.safe), jobs.origin)
    chosen = toolchain.architectures
    if toolchain.cuda and chosen.archs:
        listed = ";".join(arch.for_torch for arch in chosen.torch_list)
        variables["TORCH_CUDA_ARCH_LIST"] = Variable(listed, chosen.origin)
    defaults = _unless_the_user_did(situation, toolchain, view, jobs)
    variables |= {name: variable for name, variable in defaults if not environ.get(name)}
    return variables | dict(_optimisation_flags(situation))


def _components(
    situation: Situation, toolchain: Toolchain, view: View
) -> Iterator[tuple[str, Variable]]:
    for component in toolchain.components.values():
        kind = situation.kinds[component.name]
        reason = f"{kind.title} {dotted(component.version)} from {component.origin}"
        root = view.folder if kind.name == "cuda" else prefix_of(component, situation, view)
        is_view = root == view.folder
        for names, value in (
            (kind.export_root, root),
            (kind.export_include, root / "include" if is_view else component.include),
            (kind.export_lib, root / "lib64" if is_view else component.lib),
        ):
            yield from ((name, Variable(str(value), reason)) for name in names)


def _search_paths(situation: Situation, view: View) -> dict[str, list[str]]:
    """Through these, headers and libraries reach a package that reads no other variable."""
    folder, torch = view.folder, situation.torch
    cccl = [f"{folder}/include/cccl"] if "include/cccl" in view.links else []
    has_host_headers = any(path.startswith(HOST_INCLUDE) for path in view.links)
    as_system = ("C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH") if has_host_headers else ()
    return {
        **{name: [f"{folder}/{HOST_INCLUDE}"] for name in as_system},
        "PATH": [f"{folder}/bin"],
        "CPATH": [f"{folder}/include", *cccl],
        "LIBRARY_PATH": [f"{folder}/lib64", f"{folder}/lib64/stubs"],
        "CMAKE_PREFIX_PATH": [str(folder), *([f"{torch.folder}/share/cmake"] if torch else [])],
    }


def _unless_the_user_did(
    situation: Situation, toolchain: Toolchain, view: View, jobs: Jobs
) -> Iterator[tuple[str, Variable]]:
    chosen = toolchain.architectures
    if toolchain.cuda and toolchain.cxx:
        yield "CUDAHOSTCXX", Variable(toolchain.cxx.command[0], str(toolchain.cxx.origin))
    if toolchain.cuda and chosen.archs:
        yield "CUDAARCHS", Variable(";".join(a.for_cmake for a in chosen.archs), chosen.origin)
        yield "NVCC_GENCODE", Variable(" ".join(a.gencode for a in chosen.archs), chosen.origin)
    yield "CMAKE_BUILD_PARALLEL_LEVEL", Variable(str(jobs.safe), jobs.origin)
    outside = "a ccache outside the shim would return stale objects"
    yield "TORCH_NO_COMPILER_WRAPPER", Variable("1", outside)
    yield "CCACHE_DISABLE", Variable("1", outside)
    torch, target = situation.torch, situation.target
    if torch and target:
        key = digest([view.identity, torch.identity, torch.folder, target.abi, chosen.archs])
        folder = situation.storage.cache / "jit" / key[:16]
        yield "TORCH_EXTENSIONS_DIR", Variable(str(folder), "one folder for each toolchain")


def _optimisation_flags(situation: Situation) -> Iterator[tuple[str, Variable]]:
    """setuptools lets an exported CFLAGS or CXXFLAGS replace the interpreter's."""
    if situation.target is None or situation.command.kind not in (
        *_COMMANDS_OF_SETUPTOOLS,
        Kind.NONE,
    ):
        return
    own = [
        flag
        for flag in situation.target.cflags
        if re.fullmatch(r"-O\w*|-DNDEBUG|-fwrapv|-fno-strict-overflow", flag)
    ]
    for name in ("CFLAGS", "CXXFLAGS"):
        value = situation.environ.get(name)
        if own and value is not None and not re.search(r"(^|\s)-O", value):
            restored = " ".join([*dict.fromkeys(own), value])
            yield (
                name,
                Variable(restored, f"the exported {name} would have dropped the interpreter's"),
            )


def fill(
    templates: Mapping[str, str],
    situation: Situation,
    toolchain: Toolchain,
    view: View,
    subjects: Sequence[Subject] = (),
) -> dict[str, str]:
    """Fill in {cuda.root} and the like. A value that names a missing part is left out."""
    archs = toolchain.architectures.archs
    known = {
        "view": str(view.folder),
        "archs.bazel": ",".join(f"{'compute' if a.ptx else 'sm'}_{a.compact}" for a in archs),
        "archs.torch": ";".join(arch.for_torch for arch in toolchain.architectures.torch_list),
        "archs.plain": ";".join(map(str, archs)),
        "archs.numbers": ";".join(dict.fromkeys(str(Arch(arch.number)) for arch in archs)),
        "jobs.count": str(choose_jobs(situation, subjects).safe),
    }
    known |= {"cc.path": toolchain.cc.command[0]} if toolchain.cc else {}
    for name, component in toolchain.components.items() if templates else ():
        known[f"{name}.root"] = str(component.root)
        known[f"{name}.prefix"] = str(_prefix_with_lib(component, situation, view))
        known[f"{name}.include"] = str(component.include)
        known |= {f"{name}.lib": str(component.lib)} if component.lib else {}
        known[f"{name}.version"] = dotted(component.version)
        known[f"{name}.major"] = dotted(component.version[:1])
    placeholder = re.compile(r"\{(view|\w+\.\w+)\}")
    return {
        name: placeholder.sub(lambda match: known[match[1]], template)
        for name, template in templates.items()
        if all(key in known for key in placeholder.findall(template))
    }
