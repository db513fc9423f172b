"""What a package's build gets on a node with no GPU, so that it takes its CUDA branch."""

from __future__ import annotations

import json
import shlex
from pathlib import Path

from .._core.own_files import helper_command
from .._core.process import Environ, path_entries
from .._runtime.hook.absent_gpu import VARIABLE
from .spec import BuildInputs, asks_for_cpu
from .subjects import Subject


def absent_gpu_variables(
    subject: Subject, inputs: BuildInputs, env: Environ, scratch: Path
) -> dict[str, str]:
    """`env`: the build's so far. A recipe says itself how its package learns the architectures."""
    toolchain = inputs.view.toolchain
    gpus = sorted({arch.number for arch in toolchain.architectures.archs})
    is_needed = "cuda" in subject.needs and not (subject.recipe or inputs.gpus_in_sight)
    is_allowed = inputs.settings.repair and not asks_for_cpu(inputs.environ)
    if not (is_needed and is_allowed and gpus and toolchain.cuda and subject.source):
        return {}
    program = scratch / "absent-gpu/nvidia-smi"
    if not program.exists():
        program.parent.mkdir(exist_ok=True)
        program.write_text(f'#!/bin/sh\nexec {shlex.join(helper_command("nvidia_smi"))} "$@"\n')
        program.chmod(0o755)
    view_bin, *rest = path_entries("PATH", env)
    return {
        VARIABLE: json.dumps({"source": str(subject.source.folder.resolve()), "gpus": gpus}),
        "PATH": ":".join([view_bin, str(program.parent), *rest]),
    }
