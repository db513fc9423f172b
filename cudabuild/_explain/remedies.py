"""The fix for a failure, from its signature and from what this machine has."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping
from fnmatch import fnmatch
from typing import NamedTuple

from .._archs import Arch
from .._check import libraries, machine_fixes, toolchain_fixes
from .._check.scope import Scope
from .._check.torch import mismatch
from .._core.fix import Fix
from .._knowledge import ComponentKind, table
from .._model import Finding
from .._resolve.compiler import least_gcc
from .._survey.programs import entries
from .._versions import GIB, numbers
from .signatures import Signature

_MEMORY_FOR_A_KILLED_BUILD = 32 * GIB


class Failure(NamedTuple):
    signature: Signature
    groups: Mapping[str, str]  # of the signature's pattern
    scope: Scope
    is_behind_cudabuild: bool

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
    kinds = list(failure.scope.situation.kinds.values())
    yield from (kind for kind in kinds if kind.name == named or kind.header == header)
    # The first kind is cuda, whose patterns are wide.
    for kind in kinds[::-1] if "hfi1" in header else kinds[1:] + kinds[:1]:
        files = (*kind.files, *(f"{pattern}/*" for pattern in kind.files))
        if header and any(fnmatch(header.removeprefix("uapi/"), pattern) for pattern in files):
            yield kind
        elif library and any(fnmatch(f"lib{library}.so", pattern) for pattern in kind.libraries):
            yield kind


def _component(failure: Failure) -> Fix | None:
    kind, scope = failure.component, failure.scope
    if failure.groups.get("header") == "nccl_net.h":
        return toolchain_fixes.get_nccl_net_header(scope.situation.cwd, scope.situation.environ)
    if kind is None:
        return None
    here = scope.toolchain.components.get(kind.name)
    if here is None:
        return toolchain_fixes.get_component(scope, kind.name)
    place = f"the {kind.title} in {here.root} ({here.origin})"
    if not failure.is_behind_cudabuild:
        load = None if here.origin.module else scope.advisor.propose(kind.name, None)
        return load or Fix.again().with_note(f"it puts {place} on the build's paths")
    return toolchain_fixes.load_component(scope, kind.name) or Fix.advice(
        f"{place} lacks that file, or the build does not look there; "
        f"name another with --root {kind.name}=PATH"
    )


def _library_for_loader(failure: Failure) -> Fix | None:
    kind, scope = failure.component, failure.scope
    if kind is None:
        return None
    here, environ = scope.toolchain.components.get(kind.name), scope.situation.environ
    if here and here.lib and (here.lib / failure.groups["soname"]).exists():
        if str(here.lib) not in entries("LD_LIBRARY_PATH", environ):
            return Fix.prepend_path("LD_LIBRARY_PATH", str(here.lib), environ)
        return None
    return toolchain_fixes.load_component(scope, kind.name)


def _cuda_of_library(failure: Failure) -> Fix | None:
    major = numbers(failure.groups["major"])
    if not major:  # the other libraries' versions do not follow the toolkit's
        return None
    return toolchain_fixes.load_component(failure.scope, "cuda", lambda v: v[:1] == major)


def _older_cuda(failure: Failure) -> Fix | None:
    """A toolkit that still has a removed API, unless torch then would not fit."""
    removed, torch = numbers(failure.signature.version), failure.scope.situation.torch
    if torch and torch.cuda >= removed:
        return None
    return toolchain_fixes.load_component(failure.scope, "cuda", lambda v: () < v < removed)


def _cuda_home(failure: Failure) -> Fix | None:
    cuda = failure.scope.toolchain.cuda
    if cuda is None or failure.is_behind_cudabuild:
        return None
    return Fix.set_variable("CUDA_HOME", str(cuda.root))


def _first_fix(findings: Iterator[Finding]) -> Fix | None:
    return next((f.fix for f in findings if isinstance(f.fix, Fix)), None)


def _cuda_for_torch(failure: Failure) -> Fix | None:
    torch = failure.scope.situation.torch
    if torch is None or not torch.cuda:
        return None
    return _first_fix(mismatch(failure.scope, torch.version, torch.cuda))


def _gcc_major(scope: Scope) -> int:
    cxx = scope.toolchain.cxx
    return cxx.version[0] if cxx and cxx.family == "gcc" and cxx.version else 0


def _gcc_between(scope: Scope, least: int = 0, newest: int | None = None) -> Fix:
    nvcc = scope.toolchain.nvcc
    limits = [limit for limit in (newest, nvcc.newest_gcc if nvcc else None) if limit]
    least = max(least, least_gcc(scope.situation.torch))
    return toolchain_fixes.get_gcc(scope, least, min(limits, default=None))


def _older_gcc(failure: Failure) -> Fix | None:
    stated = numbers(failure.groups.get("newest_gcc", ""))
    newest = stated[0] if stated else _gcc_major(failure.scope) - 1
    if newest <= 0 or (failure.is_behind_cudabuild and _gcc_major(failure.scope) <= newest):
        return None
    return _gcc_between(failure.scope, newest=newest)


def _older_gcc_module(failure: Failure) -> Fix | None:
    """For a site's signature, whose own text is kept unless a module fits."""
    newest = numbers(failure.groups["newest_gcc"])[:1]
    return failure.scope.advisor.propose("gcc", lambda version: version[:1] <= newest)


def _newer_gcc(failure: Failure) -> Fix | None:
    return _gcc_between(failure.scope, least=_gcc_major(failure.scope) + 1)


def _any_gcc(failure: Failure) -> Fix | None:
    if failure.is_behind_cudabuild and _gcc_major(failure.scope):
        return None  # it was given a gcc, and calls another compiler
    return _gcc_between(failure.scope)


def _newer_libstdcxx(failure: Failure) -> Fix | None:
    return failure.scope.advisor.propose("gcc", lambda v: v[:1] > (_gcc_major(failure.scope),))


def _conda_linker(failure: Failure) -> Fix | None:
    linker = failure.groups["linker"]
    return Fix.run("mv", linker, f"{linker}.old") if os.path.isfile(linker) else None


def _stated_architectures(failure: Failure) -> Fix | None:
    """With the GPUs stated, code for all others is left out."""
    chosen = failure.scope.toolchain.architectures
    least = numbers(failure.groups.get("least", "")) or (0,)
    archs: list[Arch] = [arch for arch in chosen.archs if arch.number >= least[0]]
    is_as_before = failure.is_behind_cudabuild and chosen.known and len(archs) == len(chosen.archs)
    if not archs or is_as_before:
        return None
    fix = Fix.again(settings={"arch": ",".join(arch.compact for arch in archs)})
    return fix.with_note("it then runs only on those GPUs")


def _torch(failure: Failure) -> Fix | None:
    if failure.scope.situation.torch is None:
        return failure.scope.install_torch()
    if failure.is_behind_cudabuild:
        return None
    return Fix.again().with_note("it builds extensions against the installed torch")


def _other_torch(failure: Failure) -> Fix | None:
    situation = failure.scope.situation
    if situation.command.verb != "install" or situation.request.named("torch"):
        return None
    return Fix.again(arguments=["torch"]).with_note("with torch named, it may be replaced")


def _build_requirement(failure: Failure) -> Fix | None:
    """Only a known public module: any other name may be private, or a file of the project."""
    requirement = table("compatibility")["undeclared"].get(failure.groups["name"])
    if requirement is None or failure.scope.situation.target is None:
        return None
    fix = failure.scope.installer.install(requirement)
    return fix.with_note("an isolated build sees it only with --no-build-isolation")


def _tool(failure: Failure) -> Fix | None:
    least = numbers(failure.groups.get("least") or failure.signature.version)
    return toolchain_fixes.get_tool(failure.scope, failure.signature.tool, least)


def _submodules(failure: Failure) -> Fix | None:
    sources = [subject.source.folder for subject in failure.scope.subjects if subject.source]
    for folder in (*sources, failure.scope.situation.cwd):
        if (folder / ".gitmodules").exists() and (folder / ".git").exists():
            return Fix.run("git", "-C", str(folder), "submodule", "update", "--init", "--recursive")
    return None


def _memory(failure: Failure) -> Fix | None:
    situation = failure.scope.situation
    if situation.cluster:
        held = situation.machine.memory.amount if situation.cluster.in_job else 0
        amount = max(_MEMORY_FOR_A_KILLED_BUILD, 2 * held)
        return machine_fixes.with_memory(amount, situation.cluster, situation.settings, builds=True)
    if not failure.is_behind_cudabuild:
        return Fix.again().with_note("it starts only as many compiles as fit in memory")
    is_alone = situation.settings.jobs == 1 or situation.environ.get("MAX_JOBS") == "1"
    return None if is_alone else Fix.again(settings={"jobs": "1"})


def _space(failure: Failure) -> Fix | None:
    fix = machine_fixes.other_temporary_folder(failure.scope.situation.environ)
    note = "if it is your quota, `cudabuild cache prune` and `pip cache purge` free some"
    return None if fix.is_advice else fix.with_note(note)


def _gpu(failure: Failure) -> Fix | None:
    situation = failure.scope.situation
    if situation.machine.gpus or "SLURM_GPUS_ON_NODE" in situation.environ:
        return None  # another job would get no more than this one has
    return machine_fixes.with_gpu(situation.cluster, situation.settings)


def _network(failure: Failure) -> Fix | None:
    if failure.scope.situation.cluster is None or failure.is_behind_cudabuild:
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
    "python-headers": lambda failure: toolchain_fixes.get_python_headers(failure.scope),
    "shadowing-library": lambda failure: _first_fix(libraries.shadows(failure.scope)),
    "space": _space,
    "stated-architectures": _stated_architectures,
    "stubs": lambda failure: _first_fix(libraries.stubs(failure.scope)),
    "submodules": _submodules,
    "tool": _tool,
    "torch": _torch,
}
