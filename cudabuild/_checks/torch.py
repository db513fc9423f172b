"""The toolkit against torch."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from .._core.data import load_table
from .._core.finding import ERROR, WARNING, Finding
from .._core.fix import Fix
from .._core.process import Environ
from .._core.requirements import Wanted
from .._core.versions import Version, format_version, parse_version
from .._frontends.protocol import TorchResolution
from .._host.torch import Torch
from .._package.subjects import Subjects
from .._toolchain.cuda.fetch import FIRST_WITH_NVCC, is_fetched
from .._toolchain.model import Component, Toolchain
from .fixes import Fixes
from .libraries import check_module_before_wheels

_FORCED_ABI = r"_GLIBCXX_USE_CXX11_ABI=([01])"
_RUNTIME_PIN = r"(?:cuda-toolkit|nvidia-cuda-runtime[\w-]*)(?:\[.*?\])? *\(?== *([\d.]+)"


def check_torch(
    subjects: Subjects, toolchain: Toolchain, environ: Environ, fixes: Fixes
) -> Iterator[Finding]:
    torch, cuda = toolchain.torch, toolchain.cuda
    names = ", ".join(subject.name for subject in subjects if subject.uses_torch)
    if not subjects.uses_torch:
        return
    if torch is None:
        message = f"{names} is built against torch, and the target Python has none"
        yield Finding("no-torch", ERROR, message, fixes.install_torch())
        return
    yield from _check_abi(torch, environ)
    if not torch.cuda:
        if any(not subject.source or subject.source.has_cuda for subject in subjects):
            message = f"torch {torch.version} has no CUDA support, so {names} can have none"
            yield Finding(
                "cpu-torch", subjects.severity_for("cuda"), message, fixes.install_torch()
            )
    elif cuda and cuda.version and subjects.who_needs("cuda"):
        yield from check_same_cuda(cuda, torch.version, torch.cuda, fixes)
        least = (
            load_table("compatibility")["standard"].get(str(torch.standard), {}).get("cuda", "0")
        )
        if cuda.version < parse_version(least):
            message = f"torch needs C++{torch.standard}, which nvcc has from CUDA {least} on"
            fix = fixes.get_cuda_from(parse_version(least), torch.cuda)
            yield Finding("cxx-standard", ERROR, message, fix)


def check_same_cuda(
    cuda: Component, torch: str, built_for: Version, fixes: Fixes
) -> Iterator[Finding]:
    if cuda.version[: len(built_for)] == built_for:
        return
    message = _different_cudas(cuda, torch, built_for)
    if cuda.version[:1] != built_for[:1]:
        fix = _load_same_major(built_for, fixes) or fixes.install_torch()
        yield Finding("cuda-major-mismatch", ERROR, message, fix)
        return
    fix = fixes.get_cuda(built_for, lambda version: version[:2] == built_for)
    has_index = format_version(cuda.version[:2]) in load_table("compatibility")["torch"]["indexes"]
    if fix.is_advice and has_index:
        fix = fixes.install_torch()
    yield Finding("cuda-minor-mismatch", WARNING, message, fix)


def _different_cudas(cuda: Component, torch: str, built_for: Version) -> str:
    return (
        f"nvcc is CUDA {format_version(cuda.version)} ({cuda.origin}), "
        f"but torch {torch} is built for CUDA {format_version(built_for)}"
    )


def _load_same_major(cuda: Version, fixes: Fixes) -> Fix | None:
    load = fixes.load_component("cuda", lambda version: version[:1] == cuda[:1], cuda)
    return load or fixes.advisor.if_unanswered("cuda")


def _check_abi(torch: Torch, environ: Environ) -> Iterator[Finding]:
    for name in ("CXXFLAGS", "CFLAGS", "CPPFLAGS", "NVCC_APPEND_FLAGS", "NVCC_PREPEND_FLAGS"):
        forced = re.findall(_FORCED_ABI, environ.get(name, ""))
        if forced and torch.cxx11_abi is not None and (forced[-1] == "1") != torch.cxx11_abi:
            message = (
                f"{name} sets _GLIBCXX_USE_CXX11_ABI={forced[-1]}, but torch {torch.version} has "
                "the other C++ ABI: the extension would fail at import"
            )
            right = re.sub(
                _FORCED_ABI, f"_GLIBCXX_USE_CXX11_ABI={torch.cxx11_abi:d}", environ[name]
            )
            yield Finding("cxx-abi", ERROR, message, Fix.set_variable(name, right))


def cuda_of_torch(version: str, requirements: Iterable[str]) -> Version:
    """Give the CUDA of a torch that is not installed yet, from its version or its pins."""
    if tag := re.search(r"\+cu(\d+)(\d)\b", version):
        return int(tag[1]), int(tag[2])
    pin = next(filter(None, (re.match(_RUNTIME_PIN, text) for text in requirements)), None)
    return parse_version(pin[1])[:2] if pin else ()


def check_torch_to_come(
    torch: TorchResolution,
    named: Wanted | None,
    subjects: Subjects,
    toolchain: Toolchain,
    fixes: Fixes,
) -> Iterator[Finding]:
    """Check the torch that a request resolves to, before it is downloaded."""
    cuda, built_for = toolchain.cuda, cuda_of_torch(torch.version, torch.requirements)
    compiles_for_it = any(subject.uses_torch and "cuda" in subject.needs for subject in subjects)
    if built_for and cuda and cuda.version[:1] != built_for[:1]:
        message = _different_cudas(cuda, f"{torch.version}, about to be installed,", built_for)
        fix = _load_same_major(built_for, fixes) or _torch_first(named, fixes)
        yield Finding("cuda-major-mismatch", ERROR if compiles_for_it else WARNING, message, fix)
    elif built_for and cuda is None and built_for < FIRST_WITH_NVCC and compiles_for_it:
        needed = format_version(built_for)
        message = f"no CUDA toolkit was found, and torch {torch.version} needs {needed}"
        yield Finding("no-toolkit", ERROR, message, fixes.get_cuda(built_for))
    elif built_for and cuda is None and compiles_for_it:
        if not is_fetched(built_for, fixes.state_folder):
            yield from check_module_before_wheels(built_for, fixes)


def _torch_first(named: Wanted | None, fixes: Fixes) -> Fix:
    """torch's index is asked for torch alone, so that it learns no other package's name."""
    if named and named.location:
        return Fix.advice(f"in place of {named.location}, name a torch for this nvcc's CUDA")
    fix = fixes.install_torch(named.text if named else "torch", force=True)
    return fix.with_note("then run the command again, without upgrading torch")
