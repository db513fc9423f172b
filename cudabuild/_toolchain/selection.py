"""Choose one toolchain from what the search finds, with the reason for each choice."""

from __future__ import annotations

from typing import NamedTuple

from .._core.config import Config
from .._core.finding import Finding
from .._core.storage import Storage
from .._host.python import TargetPython
from .._host.torch import Torch
from .choose_architectures import GpusInReach, choose_architectures
from .choose_compilers import CompilerChooser
from .choose_components import ComponentChooser
from .cuda.fetch import fetched_toolkit_folder
from .cuda.toolkit import describe_nvcc
from .hints import Hints
from .kinds import Kinds
from .model import Toolchain


class Selection(NamedTuple):
    toolchain: Toolchain
    notes: list[str]
    findings: list[Finding]


def select_toolchain(
    kinds: Kinds,
    hints: Hints,
    python: TargetPython | None,
    torch: Torch | None,
    gpus: GpusInReach,
    config: Config,
    storage: Storage,
    *,
    is_for_torch: bool,
) -> Selection:
    environ = hints.environ
    components = ComponentChooser(kinds, hints, torch, fetched_toolkit_folder(torch, storage.state))
    components.choose_all(is_for_torch and torch is not None)
    notes, findings = components.notes, components.findings
    if hints.modules_are_stale:
        notes.append("the modules inherited from the host do not exist in this container: ignored")
    cuda = components.chosen.get("cuda")
    nvcc = describe_nvcc(cuda, environ, storage) if cuda else None
    compilers = CompilerChooser(hints, nvcc, torch if is_for_torch else None, notes, findings)
    cc, cxx = compilers.choose(config.settings.host_compiler, config.origins.get("host_compiler"))
    archs = choose_architectures(config, environ, gpus, torch, nvcc, findings)
    toolchain = Toolchain(
        kinds, components.chosen, nvcc, cc, cxx, python, torch, components.torch_copies, archs
    )
    return Selection(toolchain, notes, findings)
