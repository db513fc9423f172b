"""What a binary holds: its run paths and its GPU code."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from ..._batch.allocation import temporary_folder
from ..._core.archs import Arch, format_archs, uncovered
from ..._core.finding import ERROR, WARNING, Finding, Severity
from ..._core.fix import Fix
from ..._host.elf import SharedLibrary
from ..._runtime.rewrite.programs import is_view
from ..._toolchain.model import Toolchain
from .surroundings import Surroundings

_BUILD_FOLDER = re.compile(
    r"/(pip-(req-build|install|build-env|wheel)-|cudabuild-\w{8}/)|/builds-v\d+/"
)


def check_run_paths(
    library: SharedLibrary, surroundings: Surroundings, rebuild: Fix
) -> Iterator[Finding]:
    target = surroundings.binaries.target
    temporary = ("/tmp/", "/var/tmp/", "/dev/shm/", f"{temporary_folder(surroundings.environ)}/")
    in_use = [str(component.lib) for component in surroundings.toolchain.components.values()]
    in_use += map(str, target.path if target else ())
    severity: Severity
    for folder in (*library.rpath, *library.runpath):
        path = Path(folder)
        is_ours = is_view(str(path.parent)) or path.is_relative_to(surroundings.state_folder)
        if "stubs" in path.parts:
            kind, severity = "a stubs folder, so it would load the stub for the driver", ERROR
        elif is_ours or _BUILD_FOLDER.search(folder):
            kind, severity = "a folder of the build, which does not last", ERROR
        elif f"{folder}/".startswith(temporary) and not folder.startswith(tuple(in_use)):
            kind, severity = "a temporary folder", WARNING if path.is_dir() else ERROR
        else:
            continue
        message = f"{library.path.name} has the run path {folder}: {kind}"
        yield Finding("bad-run-path", severity, message, rebuild)


def check_architectures(
    name: str, codes: set[str], wanted: Sequence[Arch], toolchain: Toolchain, rebuild: Fix
) -> Iterator[Finding]:
    lost = uncovered(wanted, codes, toolchain.cuda.version if toolchain.cuda else ())
    if not codes or not lost:
        return
    message = (
        f"{name} has GPU code for {', '.join(sorted(codes))}, "
        f"and none that runs on {format_archs(lost)}"
    )
    severity: Severity = (
        ERROR if toolchain.architectures.stated or len(lost) == len(wanted) else WARNING
    )
    fix = rebuild.with_settings({"arch": ",".join(arch.compact for arch in wanted)})
    yield Finding("arch-not-covered", severity, message, fix)
