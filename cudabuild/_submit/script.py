"""The batch script."""

from __future__ import annotations

import math
import re
import shlex
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from .._check.machine import TORCH_COMPILE
from .._errors import UserError
from .._plan.plan import Plan
from .._survey import slurm
from .._survey.modules import loaded_names
from .._versions import GIB, parse_size

_USUAL_CORES, _MOST_CORES = 8, 32
_USUAL_CPU_MINUTES = 60
_SPARE_MINUTES = 20
_SAFE_VALUE = re.compile(r"[^\n\r\0\"\\]*")


def _minutes(limit: str) -> int | None:
    match = re.fullmatch(r"(?:(\d+)-)?(?:(\d+):)?(\d+):\d+", limit)
    return (
        None
        if match is None
        else int(match[1] or 0) * 1440 + int(match[2] or 0) * 60 + int(match[3])
    )


def resources(plan: Plan) -> dict[str, str]:
    """Cores, memory and time that fit the build, and the smallest node that may get it."""
    situation, settings = plan.scope.situation, plan.scope.situation.settings
    partition = settings.build_partition or settings.partition
    nodes = slurm.in_partition(situation.cluster, partition) if situation.cluster else []
    nodes = nodes if partition else [node for node in nodes if node.is_default] or nodes
    recipes = plan.scope.recipes
    cpu_minutes = sum(recipe.cpu_minutes for recipe in recipes) or _USUAL_CPU_MINUTES
    cpu_minutes *= max(1, len(plan.scope.toolchain.architectures.archs) // 2)
    each = max([TORCH_COMPILE, *(recipe.compile_memory_gib * GIB for recipe in recipes)]) >> 20
    wanted = min(_MOST_CORES, max(_USUAL_CORES, cpu_minutes // 15 // settings.nodes))
    cores = (
        plan.jobs.slots if plan.jobs.is_stated else min([wanted, *(node.cores for node in nodes)])
    )
    memory = min([cores * each + 2048, *(node.memory_mib for node in nodes)])
    memory = parse_size(settings.memory) >> 20 if settings.memory else memory
    working = max(1, min(cores, memory // each)) * settings.nodes
    limits = [limit for node in nodes if (limit := _minutes(node.time_limit))]
    minutes = min([_SPARE_MINUTES + math.ceil(2 * cpu_minutes / working), *limits])
    return {
        "partition": partition,
        "account": settings.account,
        "nodes": str(settings.nodes),
        "ntasks-per-node": "1",
        "cpus-per-task": str(cores),
        "mem": f"{memory}M",
        "time": settings.time or str(minutes),
    }


def _directive(option: str) -> str:
    if not _SAFE_VALUE.fullmatch(option) or not option.startswith("-"):
        raise UserError(
            f"{option!r} cannot be an sbatch option", "write it as --name=value, without quotes"
        )
    name, equals, value = option.partition("=")
    return (
        f'#SBATCH {name}="{value}"'
        if equals and re.search(r"[\s#']", value)
        else f"#SBATCH {option}"
    )


def write(
    plan: Plan,
    own_options: Sequence[str],
    argv: Sequence[str],
    variables: Mapping[str, str],
    log: Path,
    fetched: Path | None,
) -> str:
    situation, settings = plan.scope.situation, plan.scope.situation.settings
    options = [f"--{name}={value}" for name, value in resources(plan).items() if value]
    options += ["--job-name=cudabuild", f"--output={str(log).replace('%', '%%')}", "--export=ALL"]
    options += ["--no-requeue"] * bool(fetched)  # what was fetched goes with the first run
    options += ["--no-kill"] * (settings.nodes > 1)  # a lost node costs its share, not the job
    lines = ["#!/bin/bash", *map(_directive, [*options, *settings.sbatch_option]), ""]
    loaded = loaded_names(situation.environ)
    lines.append("# The job inherits the submitting shell's environment, these modules included.")
    lines.append("# It loads them itself only if they are missing.")
    lines += [f"export {name}={shlex.quote(value)}" for name, value in variables.items()]
    lines.append('[ -z "$TMPDIR" ] || [ -d "$TMPDIR" ] || unset TMPDIR')
    lines.append(f"cd {shlex.quote(str(situation.cwd))} || exit")
    modules = shlex.join(f"--module={name}" for name in loaded)
    lines.append(
        f'modules=(); [ "$LOADEDMODULES" = {shlex.quote(":".join(loaded))} ] || modules=({modules})'
    )
    lines.append("trap : TERM  # a cancelled build gets the time to clean up")
    if fetched:
        lines.append(f"trap {shlex.quote(shlex.join(['rm', '-rf', '--', str(fetched)]))} EXIT")
    ours = shlex.join([sys.executable, "-I", str(Path(__file__).parent.parent)])
    rest = [*own_options, *["--spread"] * (settings.nodes > 1), "run", "--", *argv]
    lines.append(f'{ours} "${{modules[@]}}" {shlex.join(rest)}')
    return "\n".join(lines) + "\n"
