"""The toolkit against torch."""

from __future__ import annotations

import re
from collections.abc import Iterator

from .._knowledge import table
from .._model import ERROR, WARNING, Finding, Torch
from .._versions import Version, dotted, numbers
from .scope import Scope, torch_index


def check(scope: Scope) -> Iterator[Finding]:
    torch, cuda = scope.situation.torch, scope.toolchain.cuda
    if not scope.uses_torch:
        return
    names = ", ".join(subject.name for subject in scope.subjects if subject.uses_torch)
    index = (
        ["--index-url", torch_index(cuda.version, scope.toolchain.architectures.gpus)]
        if cuda
        else []
    )
    if torch is None:
        message = f"{names} is built against torch, and the target Python has none"
        yield Finding("no-torch", ERROR, message, scope.pip_install("torch", *index))
        return
    yield from _abi(scope, torch)
    if not torch.cuda:
        if any(not subject.source or subject.source.has_cuda for subject in scope.subjects):
            message = f"torch {torch.version} has no CUDA support, so {names} can have none"
            fix = scope.pip_install("--force-reinstall", "torch", *index)
            yield Finding("cpu-torch", scope.severity_for("cuda"), message, fix)
    elif cuda and cuda.version and scope.who_needs("cuda"):
        yield from mismatch(scope, torch.version, torch.cuda)
        least = table("compatibility")["standard"].get(str(torch.standard), {}).get("cuda", "0")
        if cuda.version < numbers(least):
            message = f"torch needs C++{torch.standard}, which nvcc has from CUDA {least} on"
            yield Finding("cxx-standard", ERROR, message, scope.load_cuda(torch.cuda))


def mismatch(scope: Scope, torch: str, built_for: Version) -> Iterator[Finding]:
    cuda = scope.toolchain.cuda
    if cuda is None or cuda.version[: len(built_for)] == built_for:
        return
    message = (
        f"nvcc is CUDA {dotted(cuda.version)} ({cuda.origin}), "
        f"but torch {torch} is built for CUDA {dotted(built_for)}"
    )
    if cuda.version[0] != built_for[0]:
        fix = scope.load_cuda(built_for, scope.install_torch_for(cuda.version))
        yield Finding("cuda-major-mismatch", ERROR, message, fix)
    else:
        conda = f"conda install -c conda-forge cuda-toolkit={dotted(built_for)}"
        fix = scope.advisor.fix("cuda", conda, lambda version: version[:2] == built_for)
        yield Finding("cuda-minor-mismatch", WARNING, message, fix)


def _abi(scope: Scope, torch: Torch) -> Iterator[Finding]:
    environ = scope.situation.environ
    for name in ("CXXFLAGS", "CFLAGS", "CPPFLAGS", "NVCC_APPEND_FLAGS", "NVCC_PREPEND_FLAGS"):
        forced = re.findall(r"_GLIBCXX_USE_CXX11_ABI=([01])", environ.get(name, ""))
        if forced and torch.cxx11_abi is not None and (forced[-1] == "1") != torch.cxx11_abi:
            message = (
                f"{name} sets _GLIBCXX_USE_CXX11_ABI={forced[-1]}, but torch {torch.version} has "
                "the other C++ ABI: the extension would fail at import"
            )
            yield Finding("cxx-abi", ERROR, message, f"unset {name}")
