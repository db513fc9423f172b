"""Really compile and link against each component."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from pathlib import Path

from .._core.finding import ERROR, Finding
from .._core.process import Environ, run_and_capture
from .._toolchain.model import Component, Toolchain
from .fixes import Fixes

_KERNEL = (
    "#include <cuda_runtime.h>\n__global__ void kernel() {}\nint main() { kernel<<<1, 1>>>(); }\n"
)
_NEED_NVCC = ("cuda", "cccl", "cutlass", "nvshmem")
_SECONDS = 300


def probe_components(toolchain: Toolchain, env: Environ, fixes: Fixes) -> Iterator[Finding]:
    """`env` is a build's environment."""
    with tempfile.TemporaryDirectory() as folder:
        for component in toolchain.components_in_view:
            kind = toolchain.kinds[component.name]
            compiler = env.get("CUDACXX" if component.name in _NEED_NVCC else "CXX")
            if compiler is None or (not kind.host and toolchain.cuda is None):
                continue
            arguments = _write_program(component, toolchain, Path(folder))
            result = run_and_capture([compiler, *arguments], env, _SECONDS)
            if result.status:
                message = (
                    f"a program that uses {kind.title} ({component.origin}) does not build: "
                    f"{_first_error(result.stderr)}"
                )
                yield Finding("probe-failed", ERROR, message, fixes.get_component(component.name))


def _write_program(component: Component, toolchain: Toolchain, folder: Path) -> list[str]:
    """Give the arguments that build it."""
    kind, needs_nvcc = toolchain.kinds[component.name], component.name in _NEED_NVCC
    source = folder / f"{component.name}.{'cu' if needs_nvcc else 'cpp'}"
    text = _KERNEL if component.name == "cuda" else f"#include <{kind.header}>\nint main() {{}}\n"
    source.write_text(text)
    arguments = [str(source), "-std=c++17", "-o", f"{folder}/probe"]
    if ".so" in component.library:
        arguments.append(f"-l{kind.library}")
    if needs_nvcc:
        arguments += [f"-arch=sm_{arch.compact}" for arch in toolchain.architectures.archs[-1:]]
    return [*arguments, "-Wl,--allow-shlib-undefined"]


def _first_error(output: str) -> str:
    lines = [line for line in output.splitlines() if not line.startswith("cudabuild:")]
    return next((line for line in lines if "error" in line or "ld:" in line), "".join(lines[:1]))
