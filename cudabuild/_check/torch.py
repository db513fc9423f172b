"""The toolkit against torch."""

from __future__ import annotations

import re
from collections.abc import Iterator

from .._core.fix import Fix
from .._knowledge import table
from .._model import ERROR, WARNING, Finding, Torch
from .._versions import Version, dotted, numbers
from .scope import Scope
from .toolchain_fixes import get_cuda, get_cuda_from, load_component

_FORCED_ABI = re.compile(r"_GLIBCXX_USE_CXX11_ABI=([01])")


def check(scope: Scope) -> Iterator[Finding]:
    torch, cuda = scope.situation.torch, scope.toolchain.cuda
    if not scope.uses_torch:
        return
    names = ", ".join(subject.name for subject in scope.subjects if subject.uses_torch)
    if torch is None:
        message = f"{names} is built against torch, and the target Python has none"
        yield Finding("no-torch", ERROR, message, scope.install_torch())
        return
    yield from _abi(scope, torch)
    if not torch.cuda:
        if any(not subject.source or subject.source.has_cuda for subject in scope.subjects):
            message = f"torch {torch.version} has no CUDA support, so {names} can have none"
            fix = scope.install_torch()
            yield Finding("cpu-torch", scope.severity_for("cuda"), message, fix)
    elif cuda and cuda.version and scope.who_needs("cuda"):
        yield from mismatch(scope, torch.version, torch.cuda)
        least = table("compatibility")["standard"].get(str(torch.standard), {}).get("cuda", "0")
        if cuda.version < numbers(least):
            message = f"torch needs C++{torch.standard}, which nvcc has from CUDA {least} on"
            fix = get_cuda_from(scope, numbers(least), torch.cuda)
            yield Finding("cxx-standard", ERROR, message, fix)


def mismatch(scope: Scope, torch: str, built_for: Version) -> Iterator[Finding]:
    cuda = scope.toolchain.cuda
    if cuda is None or cuda.version[: len(built_for)] == built_for:
        return
    message = (
        f"nvcc is CUDA {dotted(cuda.version)} ({cuda.origin}), "
        f"but torch {torch} is built for CUDA {dotted(built_for)}"
    )
    if cuda.version[0] != built_for[0]:
        fix = load_component(scope, "cuda", lambda v: v[:1] == built_for[:1], built_for)
        yield Finding("cuda-major-mismatch", ERROR, message, fix or scope.install_torch())
    else:
        fix = get_cuda(scope, built_for, lambda version: version[:2] == built_for)
        has_index = dotted(cuda.version[:2]) in table("compatibility")["torch"]["indexes"]
        if fix.is_advice and has_index:
            fix = scope.install_torch()
        yield Finding("cuda-minor-mismatch", WARNING, message, fix)


def _abi(scope: Scope, torch: Torch) -> Iterator[Finding]:
    environ = scope.situation.environ
    for name in ("CXXFLAGS", "CFLAGS", "CPPFLAGS", "NVCC_APPEND_FLAGS", "NVCC_PREPEND_FLAGS"):
        forced = _FORCED_ABI.findall(environ.get(name, ""))
        if forced and torch.cxx11_abi is not None and (forced[-1] == "1") != torch.cxx11_abi:
            message = (
                f"{name} sets _GLIBCXX_USE_CXX11_ABI={forced[-1]}, but torch {torch.version} has "
                "the other C++ ABI: the extension would fail at import"
            )
            right = _FORCED_ABI.sub(f"_GLIBCXX_USE_CXX11_ABI={torch.cxx11_abi:d}", environ[name])
            yield Finding("cxx-abi", ERROR, message, Fix.set_variable(name, right))
