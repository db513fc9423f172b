"""The toolkit and the libraries beside it."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from pathlib import Path

from .._core.fix import Fix
from .._knowledge import table
from .._model import ERROR, WARNING, Component, Finding, Rank
from .._resolve.components import fetched_toolkit
from .._storage import stamp
from .._survey.layouts import roots_of
from .._survey.programs import entries
from .._textfile import peek
from .._versions import Version, dotted, numbers
from .scope import Scope
from .toolchain_fixes import HFI1_ADVICE, get_component, get_cuda, get_cuda_from

_CUDA_IN_BINARY = re.compile(rb"lib(?:cudart|cublas|cublasLt)\.so\.(\d\d)|\+cuda(\d\d)\.\d")
_CUDA_IN_PATH = re.compile(r"cu(?:da)?[-_.]?(1[0-9])(?:\D|$)|-(1\d)\.x", re.IGNORECASE)
_BYTES_SEARCHED = 16 << 20
_TORCH_INCLUDES = ("cublas", "cusparse", "cusolver")


def will_fetch_toolkit(scope: Scope) -> bool:
    situation = scope.situation
    is_possible = situation.settings.fetch_toolkit and fetched_toolkit(situation) is not None
    return is_possible and scope.toolchain.cuda is None and bool(scope.who_needs("cuda"))


def check(scope: Scope) -> Iterator[Finding]:
    yield from _missing(scope)
    for name in ("cudnn", "nccl"):
        component = scope.toolchain.components.get(name)
        if component and component.lib and component.version:
            yield from _split_versions(scope, component, component.lib)
            yield from _other_cuda(scope, component, component.lib)
    yield from _driver_headers_for_gpus(scope)
    if scope.uses_torch:
        yield from shadows(scope)
    yield from stubs(scope)


def _missing(scope: Scope) -> Iterator[Finding]:
    situation, cuda = scope.situation, scope.toolchain.cuda
    wanted = situation.torch.cuda if situation.torch and scope.uses_torch else ()
    if cuda is None and scope.who_needs("cuda") and not will_fetch_toolkit(scope):
        fix = get_cuda(scope, wanted) if wanted else get_component(scope, "cuda")
        if fix.is_advice and fetched_toolkit(situation):
            fix = Fix.again(settings={"fetch_toolkit": True})
        message = f"no CUDA toolkit with nvcc was found, and {scope.who_needs('cuda')} needs one"
        yield Finding("no-toolkit", ERROR, message, fix)
    for recipe in scope.recipes:
        least = numbers(recipe.least_cuda)
        if cuda and cuda.version < least:
            message = f"{recipe.name} needs CUDA {recipe.least_cuda}, not {dotted(cuda.version)}"
            yield Finding("cuda-too-old", ERROR, message, get_cuda_from(scope, least, wanted))
    needs = [name for subject in scope.subjects for name in subject.needs if name != "cuda"]
    # ATen's CUDA headers include these, but not every extension includes those.
    likely = _TORCH_INCLUDES if cuda and wanted and situation.command.argv and scope.recipes else ()
    for name in dict.fromkeys([*needs, *likely]):
        kind = situation.kinds.get(name)
        if kind and name not in scope.toolchain.components:
            who = scope.who_needs(name) or "torch's headers"
            message = f"{kind.title} ({kind.header}) was not found, and {who} needs it"
            yield Finding(
                "component-missing", scope.severity_for(name), message, get_component(scope, name)
            )


def _driver_headers_for_gpus(scope: Scope) -> Iterator[Finding]:
    """The kernel has hfi1 headers too, but without the GPUDirect calls."""
    hfi1, header = scope.toolchain.components.get("hfi1"), "rdma/hfi/hfi1_ioctl.h"
    if hfi1 and scope.who_needs("hfi1") and scope.who_needs("cuda"):
        if "hfi1_tid_info_v2" not in peek(hfi1.include / header):
            message = (
                f"{hfi1.include / header} has no GPU support: a build with CUDA needs the "
                "hfi1_user.h and hfi1_ioctl.h of the Omni-Path driver"
            )
            severity = WARNING if hfi1.rank is Rank.SETTING else ERROR
            yield Finding("component-missing", severity, message, HFI1_ADVICE)


def _file_version(lib: Path, library: str) -> Version:
    return numbers(os.path.basename(os.path.realpath(lib / library)).partition(".so")[2])


def _split_versions(scope: Scope, component: Component, lib: Path) -> Iterator[Finding]:
    stem = component.library.partition(".so")[0]
    linked = f"{stem}.so" if (lib / f"{stem}.so").exists() else component.library
    of_file = _file_version(lib, linked)[:3]
    if of_file and of_file != component.version[: len(of_file)]:
        message = (
            f"{scope.situation.kinds[component.name].title}'s header in {component.include} is "
            f"{dotted(component.version)}, but its library in {lib} is {dotted(of_file)}"
        )
        severity = scope.severity_for(component.name)
        yield Finding(
            "library-version-split", severity, message, get_component(scope, component.name)
        )


def _other_cuda(scope: Scope, component: Component, lib: Path) -> Iterator[Finding]:
    cuda, title = scope.toolchain.cuda, scope.situation.kinds[component.name].title
    if cuda is None or not cuda.version or component.root == cuda.root:
        return
    if component.include == getattr(
        scope.toolchain.torch_copies.get(component.name), "include", ""
    ):
        return  # it is for torch's CUDA, which has its own check
    siblings = (
        ("libcudnn_graph.so.9", "libcudnn_ops_infer.so.8") if component.name == "cudnn" else ()
    )
    files = [lib / name for name in (component.library, *siblings)]
    key = ["cuda major", [stamp(file) for file in files]]
    in_files = set(scope.situation.storage.remember(key, lambda: _cuda_majors(files)))
    in_name = {int("".join(m)) for m in _CUDA_IN_PATH.findall("/".join(component.root.parts[-2:]))}
    majors = in_files or in_name
    least = table("compatibility")["least_nccl"].get(str(cuda.version[0]), "0")
    if majors and cuda.version[0] not in majors:
        message = (
            f"{title} {dotted(component.version)} ({component.origin}) is built for CUDA "
            f"{max(majors)}, but the toolkit is {dotted(cuda.version)}"
        )
        severity = scope.severity_for(component.name) if in_files else WARNING
        yield Finding("library-other-cuda", severity, message, get_component(scope, component.name))
    elif component.name == "nccl" and component.version < numbers(least):
        message = f"CUDA {cuda.version[0]} needs NCCL {least}, not {dotted(component.version)}"
        yield Finding("library-other-cuda", WARNING, message, get_component(scope, "nccl"))


def _cuda_majors(files: list[Path]) -> list[int]:
    majors: set[int] = set()
    for path in filter(os.path.isfile, files):
        with path.open("rb") as file:
            found = _CUDA_IN_BINARY.findall(file.read(_BYTES_SEARCHED))
        majors.update(int(b"".join(groups)) for groups in found)
    return sorted(majors)


def shadows(scope: Scope) -> Iterator[Finding]:
    situation = scope.situation
    for name in ("cudnn", "nccl", "nvjitlink"):
        copy, kind = scope.toolchain.torch_copies.get(name), situation.kinds[name]
        folders = entries("LD_LIBRARY_PATH", situation.environ)
        first = next(
            (f for f in folders if copy and copy.library in situation.files.names(f)), None
        )
        if not (copy and first) or Path(first, copy.library).resolve().parent == copy.lib:
            continue
        # nvJitLink's header has no version; it is that of the toolkit around it.
        versioned = situation.kinds["cuda"] if name == "nvjitlink" else kind
        found = situation.files.find(versioned, roots_of(first)[0])
        theirs = found.version if found else _file_version(Path(first), copy.library)
        ours = situation.torch.cuda if situation.torch and name == "nvjitlink" else copy.version
        harms = theirs[:2] < ours if name == "nvjitlink" else theirs != ours[: len(theirs)]
        if len(theirs) > 1 and harms:
            message = (
                f"{first} on LD_LIBRARY_PATH holds {kind.title} {dotted(theirs)}, which can be "
                f"loaded in place of the {dotted(ours)} that torch was built for"
            )
            yield Finding("library-shadowed", WARNING, message, _drop_from_loader(scope, first))


def stubs(scope: Scope) -> Iterator[Finding]:
    for folder in entries("LD_LIBRARY_PATH", scope.situation.environ):
        if "stubs" in Path(folder).parts and os.path.isdir(folder):
            message = f"{folder} is on LD_LIBRARY_PATH: programs may load a stub, not the driver"
            yield Finding("stubs-on-path", WARNING, message, _without(folder, scope))


def _drop_from_loader(scope: Scope, folder: str) -> Fix:
    for module in scope.situation.modules:
        is_toolkit = os.path.exists(f"{roots_of(folder)[0]}/bin/nvcc")
        if folder in module.values.get("LD_LIBRARY_PATH", []) and not is_toolkit:
            return Fix.module("unload", module.name)
    return _without(folder, scope)


def _without(folder: str, scope: Scope) -> Fix:
    name = "LD_LIBRARY_PATH"
    rest = [entry for entry in entries(name, scope.situation.environ) if entry != folder]
    return Fix.set_variable(name, ":".join(rest)) if rest else Fix.unset(name)
