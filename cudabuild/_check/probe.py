"""Really compile and link against each component."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from .._model import ERROR, Finding
from .._survey.programs import ask
from .scope import Scope
from .toolchain_fixes import get_component

_KERNEL = (
    "#include <cuda_runtime.h>\n__global__ void kernel() {}\nint main() { kernel<<<1, 1>>>(); }\n"
)
_SECONDS = 300


def probe(scope: Scope, env: Mapping[str, str], usable: list[str]) -> Iterator[Finding]:
    """`env` is a build's environment; `usable` names the components that it reaches."""
    with tempfile.TemporaryDirectory() as folder:
        for name in usable:
            component, kind = scope.toolchain.components[name], scope.situation.kinds[name]
            needs_nvcc = name in ("cuda", "cccl", "cutlass", "nvshmem")
            source = Path(folder, name + (".cu" if needs_nvcc else ".cpp"))
            source.write_text(
                _KERNEL if name == "cuda" else f"#include <{kind.header}>\nint main() {{}}\n"
            )
            compiler = env.get("CUDACXX" if needs_nvcc else "CXX")
            if compiler is None or (not kind.host and scope.toolchain.cuda is None):
                continue
            options = [f"-l{kind.library}"] if ".so" in component.library else []
            options += [
                f"-arch=sm_{a.compact}"
                for a in scope.toolchain.architectures.archs[-1:]
                if needs_nvcc
            ]
            argv = [compiler, str(source), "-std=c++17", "-o", f"{folder}/probe", *options]
            answer = ask([*argv, "-Wl,--allow-shlib-undefined"], env, _SECONDS)
            if answer.status:
                lines = [
                    line for line in answer.err.splitlines() if not line.startswith("cudabuild:")
                ]
                first = next(
                    (line for line in lines if "error" in line or "ld:" in line), "".join(lines[:1])
                )
                message = (
                    f"a program that uses {kind.title} ({component.origin}) does not build: {first}"
                )
                yield Finding("probe-failed", ERROR, message, get_component(scope, name))
