"""The toolkit, and the libraries beside it."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from pathlib import Path

from .._core.data import load_table
from .._core.files import read_start
from .._core.finding import ERROR, WARNING, Finding, Severity
from .._core.fix import Fix
from .._core.settings import Settings
from .._core.storage import Storage, file_stamp
from .._core.versions import Version, format_version, parse_version
from .._package.subjects import Subjects
from .._toolchain.cuda.fetch import can_fetch_toolkit, will_fetch_toolkit
from .._toolchain.layouts import version_in_file_name
from .._toolchain.model import Component, Rank, Toolchain
from .fixes import HFI1_ADVICE, Fixes

_CUDA_IN_BINARY = rb"lib(?:cudart|cublas|cublasLt)\.so\.(\d\d)|\+cuda(\d\d)\.\d"
_CUDA_IN_PATH = r"(?i)cu(?:da)?[-_.]?(1[0-9])(?:\D|$)|-(1\d)\.x"
_BYTES_SEARCHED = 16 << 20
# ATen's CUDA headers include these, but not every extension includes those.
_TORCH_INCLUDES = ("cublas", "cusparse", "cusolver")
# From cuDNN 8 on, the main library only loads these, and does not name its CUDA itself.
_PARTS_THAT_NAME_CUDA = {"cudnn": ("libcudnn_graph.so.9", "libcudnn_ops_infer.so.8"), "nccl": ()}


def check_toolkit(
    subjects: Subjects, toolchain: Toolchain, settings: Settings, fixes: Fixes
) -> Iterator[Finding]:
    cuda, torch, users = toolchain.cuda, toolchain.torch, subjects.who_needs("cuda")
    wanted = torch.cuda if torch and subjects.uses_torch else ()
    if cuda is None and users and not will_fetch_toolkit(toolchain, settings):
        fix = fixes.get_cuda(wanted) if wanted else fixes.get_component("cuda")
        if fix.is_advice and can_fetch_toolkit(torch):
            fix = Fix.again(settings={"fetch_toolkit": True})
        message = f"no CUDA toolkit with nvcc was found, and {users} needs one"
        yield Finding("no-toolkit", ERROR, message, fix)
    elif cuda is None and users and torch:
        yield from check_module_before_wheels(torch.cuda, fixes)
    for recipe in subjects.recipes:
        least = parse_version(recipe.least_cuda)
        if cuda and cuda.version < least:
            present = format_version(cuda.version)
            message = f"{recipe.name} needs CUDA {recipe.least_cuda}, not {present}"
            yield Finding("cuda-too-old", ERROR, message, fixes.get_cuda_from(least, wanted))


def check_module_before_wheels(torch_cuda: Version, fixes: Fixes) -> Iterator[Finding]:
    """Where wheels may be fetched it is only a warning: unattended scripts rely on them."""
    if load := fixes.module_before_wheels(torch_cuda):
        message = f"no CUDA toolkit is loaded, and this site has one for CUDA {torch_cuda[0]}"
        severity: Severity = WARNING if fixes.config.settings.fetch_toolkit else ERROR
        yield Finding("no-toolkit", severity, message, load)


def check_components(
    subjects: Subjects, toolchain: Toolchain, has_command: bool, storage: Storage, fixes: Fixes
) -> Iterator[Finding]:
    needs = [name for subject in subjects for name in subject.needs if name != "cuda"]
    has_cuda_torch = subjects.uses_torch and toolchain.torch and toolchain.torch.cuda
    if has_command and toolchain.cuda and has_cuda_torch and subjects.recipes:
        needs += _TORCH_INCLUDES
    for name in dict.fromkeys(needs):
        kind = toolchain.kinds.get(name)
        if kind and name not in toolchain.components:
            who = subjects.who_needs(name) or "torch's headers"
            message = f"{kind.title} ({kind.header}) was not found, and {who} needs it"
            fix = fixes.get_component(name)
            yield Finding("component-missing", subjects.severity_for(name), message, fix)
    for component in filter(None, map(toolchain.components.get, _PARTS_THAT_NAME_CUDA)):
        if component.lib and component.version:
            yield from _check_same_version(component, component.lib, subjects, fixes)
            yield from _check_its_cuda(component, component.lib, subjects, storage, fixes)
    hfi1 = toolchain.components.get("hfi1")
    if hfi1 and subjects.who_needs("hfi1") and subjects.who_needs("cuda"):
        yield from _check_gpu_support(hfi1)


def _check_gpu_support(hfi1: Component) -> Iterator[Finding]:
    """The kernel has hfi1 headers too, but without the GPUDirect calls."""
    header = hfi1.include / "rdma/hfi/hfi1_ioctl.h"
    if "hfi1_tid_info_v2" not in read_start(header):
        message = (
            f"{header} has no GPU support: a build with CUDA needs the "
            "hfi1_user.h and hfi1_ioctl.h of the Omni-Path driver"
        )
        severity: Severity = WARNING if hfi1.rank is Rank.SETTING else ERROR
        yield Finding("component-missing", severity, message, HFI1_ADVICE)


def _check_same_version(
    component: Component, lib: Path, subjects: Subjects, fixes: Fixes
) -> Iterator[Finding]:
    name, unversioned = component.name, lib / f"{component.library.partition('.so')[0]}.so"
    of_file = version_in_file_name(unversioned if unversioned.exists() else lib / component.library)
    if of_file and of_file[:3] != component.version[: len(of_file[:3])]:
        message = (
            f"{fixes.toolchain.kinds[name].title}'s header in {component.include} is "
            f"{format_version(component.version)}, but its library in {lib} is "
            f"{format_version(of_file[:3])}"
        )
        severity = subjects.severity_for(name)
        yield Finding("library-version-split", severity, message, fixes.get_component(name))


def _check_its_cuda(
    component: Component, lib: Path, subjects: Subjects, storage: Storage, fixes: Fixes
) -> Iterator[Finding]:
    toolchain, name, version = fixes.toolchain, component.name, format_version(component.version)
    cuda, torchs_copy = toolchain.cuda, toolchain.torch_copies.get(name)
    if cuda is None or not cuda.version or component.root == cuda.root:
        return
    if torchs_copy and component.include == torchs_copy.include:
        return  # it is for torch's CUDA, which has its own check
    files = [lib / file for file in (component.library, *_PARTS_THAT_NAME_CUDA[name])]
    key = ["cuda major", [file_stamp(file) for file in files]]
    in_files = set(storage.remember(key, lambda: _cuda_majors(files)))
    in_name = re.findall(_CUDA_IN_PATH, "/".join(component.root.parts[-2:]))
    majors = in_files or {int("".join(groups)) for groups in in_name}
    least_nccl = load_table("compatibility")["least_nccl"].get(str(cuda.version[0]), "0")
    if majors and cuda.version[0] not in majors:
        message = (
            f"{toolchain.kinds[name].title} {version} ({component.origin}) is built for CUDA "
            f"{max(majors)}, but the toolkit is {format_version(cuda.version)}"
        )
        severity = subjects.severity_for(name) if in_files else WARNING
        yield Finding("library-other-cuda", severity, message, fixes.get_component(name))
    elif name == "nccl" and component.version < parse_version(least_nccl):
        message = f"CUDA {cuda.version[0]} needs NCCL {least_nccl}, not {version}"
        yield Finding("library-other-cuda", WARNING, message, fixes.get_component(name))


def _cuda_majors(files: list[Path]) -> list[int]:
    majors: set[int] = set()
    for path in filter(os.path.isfile, files):
        with path.open("rb") as file:
            found = re.findall(_CUDA_IN_BINARY, file.read(_BYTES_SEARCHED))
        majors.update(int(b"".join(groups)) for groups in found)
    return sorted(majors)
