"""The fix for a failure, from its signature and from what this machine has."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from fnmatch import fnmatch
from pathlib import Path
from typing import NamedTuple

from ..._batch.cluster import Cluster
from ..._batch.fixes import with_gpu, with_memory
from ..._checks.fixes import Fixes, get_nccl_net_header
from ..._checks.loader_path import check_shadows, check_stubs
from ..._checks.machine import other_temporary_folder
from ..._checks.submodules import check_submodules
from ..._checks.torch import check_same_cuda
from ..._core.archs import Arch
from ..._core.data import load_table
from ..._core.finding import Finding
from ..._core.fix import Fix
from ..._core.process import Environ, path_entries
from ..._core.settings import Settings
from ..._core.versions import GIB, parse_version
from ..._frontends.installer import NO_ISOLATION
from ..._frontends.request import Request
from ..._host.machine import Machine
from ..._toolchain.choose_compilers import least_gcc
from ..._toolchain.kinds import ComponentKind
from ..._toolchain.model import Toolchain
from .signatures import Signature

_MEMORY_FOR_A_KILLED_BUILD = 32 * GIB


class Circumstances(NamedTuple):
    """What the remedies may know of the command and the machine."""

    fixes: Fixes
    request: Request
    machine: Machine
    cluster: Cluster | None
    settings: Settings
    cwd: Path
    sources: Sequence[Path]  # the trees that were being built


class Failure(NamedTuple):
    signature: Signature
    groups: Mapping[str, str]  # of the signature's pattern
    where: Circumstances
    is_behind_cudabuild: bool

    @property
    def fixes(self) -> Fixes:
        return self.where.fixes

    @property
    def toolchain(self) -> Toolchain:
        return self.fixes.toolchain

    @property
    def environ(self) -> Environ:
        return self.fixes.hints.environ

    @property
    def component(self) -> ComponentKind | None:
        """The one that the signature names, or that has the missing header or library."""
        return next(_components(self), None)


Remedy = Callable[[Failure], "Fix | None"]


def choose_fix(failure: Failure, advice: str) -> Fix:
    """`advice` is the signature's own text, for when no command is known."""
    signature = failure.signature
    if signature.prevented and not failure.is_behind_cudabuild:
        return Fix.again().with_note(signature.prevented)
    if signature.remedy:
        remedy = REMEDIES[signature.remedy]
    else:
        remedy = _older_gcc_module if failure.groups.get("newest_gcc") else _component
    return remedy(failure) or Fix.advice(advice)


def _components(failure: Failure) -> Iterator[ComponentKind]:
    named = (failure.groups.get("component") or failure.signature.component).lower()
    header, library = failure.groups.get("header", ""), failure.groups.get("library", "")
    kinds = list(failure.toolchain.kinds.values())
    yield from (kind for kind in kinds if kind.name == named or kind.header == header)
    # The first kind is cuda, whose patterns are wide.
    for kind in kinds[::-1] if "hfi1" in header else kinds[1:] + kinds[:1]:
        files = (*kind.files, *(f"{pattern}/*" for pattern in kind.files))
        if header and any(fnmatch(header.removeprefix("uapi/"), pattern) for pattern in files):
            yield kind
        elif library and any(fnmatch(f"lib{library}.so", pattern) for pattern in kind.libraries):
            yield kind


def _component(failure: Failure) -> Fix | None:
    kind = failure.component
    if failure.groups.get("header") == "nccl_net.h":
        return get_nccl_net_header(failure.where.cwd, failure.environ)
    if kind is None:
        return _other_library(failure)
    here = failure.toolchain.components.get(kind.name)
    if here is None:
        return failure.fixes.get_component(kind.name)
    place = f"the {kind.title} in {here.root} ({here.origin})"
    if not failure.is_behind_cudabuild:
        load = None if here.origin.module else failure.fixes.advisor.propose(kind.name, None)
        return load or Fix.again().with_note(f"it puts {place} on the build's paths")
    return failure.fixes.load_component(kind.name) or Fix.advice(
        f"{place} lacks that file, or the build does not look there; "
        f"name another with --root {kind.name}=PATH"
    )


def _other_library(failure: Failure) -> Fix | None:
    """A file of no component that we know, such as hdf5.h."""
    if header := failure.groups.get("header"):
        searched = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH")
        return _empty_submodule(failure) or failure.fixes.load_file(header, searched)
    library = failure.groups.get("library")
    return failure.fixes.load_file(f"lib{library}.so", ["LIBRARY_PATH"]) if library else None


def _library_for_loader(failure: Failure) -> Fix | None:
    kind = failure.component
    if kind is None:
        return None
    here, environ = failure.toolchain.components.get(kind.name), failure.environ
    if here and here.lib and (here.lib / failure.groups["soname"]).exists():
        if str(here.lib) not in path_entries("LD_LIBRARY_PATH", environ):
            return Fix.prepend_path("LD_LIBRARY_PATH", str(here.lib), environ)
        return None
    return failure.fixes.load_component(kind.name)


def _cuda_of_library(failure: Failure) -> Fix | None:
    major = parse_version(failure.groups["major"])
    if not major:  # the other libraries' versions do not follow the toolkit's
        return None
    return failure.fixes.load_component("cuda", lambda v: v[:1] == major)


def _older_cuda(failure: Failure) -> Fix | None:
    """A toolkit that still has a removed API, unless torch then would not fit."""
    removed, torch = parse_version(failure.signature.version), failure.toolchain.torch
    if torch and torch.cuda >= removed:
        return None
    return failure.fixes.load_component("cuda", lambda v: () < v < removed)


def _cuda_home(failure: Failure) -> Fix | None:
    cuda = failure.toolchain.cuda
    if cuda is None or failure.is_behind_cudabuild:
        return None
    return Fix.set_variable("CUDA_HOME", str(cuda.root))


def _first_fix(findings: Iterator[Finding]) -> Fix | None:
    return next((f.fix for f in findings), None)


def _cuda_for_torch(failure: Failure) -> Fix | None:
    torch, cuda = failure.toolchain.torch, failure.toolchain.cuda
    if torch is None or cuda is None or not torch.cuda:
        return None
    return _first_fix(check_same_cuda(cuda, torch.version, torch.cuda, failure.fixes))


def _gcc_major(failure: Failure) -> int:
    cxx = failure.toolchain.cxx
    return cxx.version[0] if cxx and cxx.family == "gcc" and cxx.version else 0


def _gcc_between(failure: Failure, least: int = 0, newest: int | None = None) -> Fix:
    nvcc = failure.toolchain.nvcc
    limits = [limit for limit in (newest, nvcc.newest_gcc if nvcc else None) if limit]
    least = max(least, least_gcc(failure.toolchain.torch))
    return failure.fixes.get_gcc(least, min(limits, default=None), not failure.fixes.argv)


def _older_gcc(failure: Failure) -> Fix | None:
    stated = parse_version(failure.groups.get("newest_gcc", ""))
    newest = stated[0] if stated else _gcc_major(failure) - 1
    if newest <= 0 or (failure.is_behind_cudabuild and _gcc_major(failure) <= newest):
        return None
    return _gcc_between(failure, newest=newest)


def _older_gcc_module(failure: Failure) -> Fix | None:
    """For a site's signature, whose own text is kept unless a module fits."""
    newest = parse_version(failure.groups["newest_gcc"])[:1]
    return failure.fixes.advisor.propose("gcc", lambda version: version[:1] <= newest)


def _newer_gcc(failure: Failure) -> Fix | None:
    return _gcc_between(failure, least=_gcc_major(failure) + 1)


def _any_gcc(failure: Failure) -> Fix | None:
    if failure.is_behind_cudabuild and _gcc_major(failure):
        return None  # it was given a gcc, and calls another compiler
    return _gcc_between(failure)


def _newer_libstdcxx(failure: Failure) -> Fix | None:
    return failure.fixes.advisor.propose("gcc", lambda v: v[:1] > (_gcc_major(failure),))


def _conda_linker(failure: Failure) -> Fix | None:
    linker = failure.groups["linker"]
    return Fix.run("mv", linker, f"{linker}.old") if os.path.isfile(linker) else None


def _stated_architectures(failure: Failure) -> Fix | None:
    """With the GPUs stated, code for all others is left out."""
    chosen = failure.toolchain.architectures
    least = parse_version(failure.groups.get("least", "")) or (0,)
    archs: list[Arch] = [arch for arch in chosen.archs if arch.number >= least[0]]
    is_as_before = failure.is_behind_cudabuild and chosen.known and len(archs) == len(chosen.archs)
    if not archs or is_as_before:
        return None
    fix = Fix.again(settings={"arch": ",".join(arch.compact for arch in archs)})
    return fix.with_note("it then runs only on those GPUs")


def _torch(failure: Failure) -> Fix | None:
    if failure.toolchain.torch is None:
        return failure.fixes.install_torch()
    if failure.is_behind_cudabuild:
        return None
    return Fix.again().with_note("it builds extensions against the installed torch")


def _other_torch(failure: Failure) -> Fix | None:
    if (
        not failure.where.request.installs
        or failure.where.request.project_folder
        or failure.where.request.named("torch")
    ):
        return None
    return Fix.again(arguments=["torch"]).with_note("with torch named, it may be replaced")


def _build_requirement(failure: Failure) -> Fix | None:
    """Only a known public module: any other name may be private, or a file of the project."""
    requirement = load_table("compatibility")["undeclared"].get(failure.groups["name"])
    if requirement is None or failure.toolchain.python is None:
        return None
    fix = failure.fixes.installer.install_fix(requirement)
    return fix.with_note(f"an isolated build sees it only with {NO_ISOLATION}")


def _tool(failure: Failure) -> Fix | None:
    least = parse_version(failure.groups.get("least") or failure.signature.version)
    return failure.fixes.get_tool(failure.signature.tool, least)


def _empty_submodule(failure: Failure) -> Fix | None:
    folders = (*failure.where.sources, failure.where.cwd)
    found = (one for folder in folders for one in check_submodules(folder, failure.environ))
    return next((finding.fix for finding in found), None)


def _submodules(failure: Failure) -> Fix | None:
    for folder in (*failure.where.sources, failure.where.cwd):
        if (folder / ".gitmodules").exists() and (folder / ".git").exists():
            return Fix.run("git", "-C", str(folder), "submodule", "update", "--init", "--recursive")
    return None


def _memory(failure: Failure) -> Fix | None:
    if failure.where.cluster:
        held = failure.where.machine.memory.amount if failure.where.cluster.job else 0
        amount = max(_MEMORY_FOR_A_KILLED_BUILD, 2 * held)
        return with_memory(amount, failure.where.cluster, failure.where.settings, builds=True)
    if not failure.is_behind_cudabuild:
        return Fix.again().with_note("it starts only as many compiles as fit in memory")
    is_alone = failure.where.settings.jobs == 1 or failure.environ.get("MAX_JOBS") == "1"
    return None if is_alone else Fix.again(settings={"jobs": "1"})


def _space(failure: Failure) -> Fix | None:
    fix = other_temporary_folder(failure.environ)
    note = "if it is your quota, `cudabuild cache prune` and `pip cache purge` free some"
    return None if fix.is_advice else fix.with_note(note)


def _gpu(failure: Failure) -> Fix | None:
    if failure.where.machine.gpus:
        return None  # another job would get no more than this one has
    return with_gpu(failure.where.cluster, failure.where.settings)


def _network(failure: Failure) -> Fix | None:
    if failure.where.cluster is None or failure.is_behind_cudabuild:
        return None
    return Fix.again(submit=True).with_note("on a login node: it fetches before the job starts")


REMEDIES: Mapping[str, Remedy] = {
    "any-gcc": _any_gcc,
    "build-requirement": _build_requirement,
    "conda-linker": _conda_linker,
    "cuda-for-torch": _cuda_for_torch,
    "cuda-home": _cuda_home,
    "cuda-of-library": _cuda_of_library,
    "gpu": _gpu,
    "library-for-loader": _library_for_loader,
    "memory": _memory,
    "network": _network,
    "newer-gcc": _newer_gcc,
    "newer-libstdcxx": _newer_libstdcxx,
    "older-cuda": _older_cuda,
    "older-gcc": _older_gcc,
    "other-torch": _other_torch,
    "python-headers": lambda failure: failure.fixes.get_python_headers(),
    "shadowing-library": lambda failure: _first_fix(
        check_shadows(failure.toolchain, failure.fixes.hints)
    ),
    "space": _space,
    "stated-architectures": _stated_architectures,
    "stubs": lambda failure: _first_fix(check_stubs(failure.environ)),
    "submodules": _submodules,
    "tool": _tool,
    "torch": _torch,
}
