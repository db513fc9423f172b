"""The batch script for a build."""

from __future__ import annotations

import math
import re
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from .._core.errors import UserError
from .._core.own_files import cudabuild_command
from .._core.settings import Settings
from .._core.versions import parse_size
from .cluster import Cluster

_USUAL_CORES, _MOST_CORES = 8, 32
_USUAL_CPU_MINUTES = 60
_MINUTES_FOR_EACH_CORE = 15
_SPARE_MINUTES, _SPARE_MIB = 20, 2048


class Workload(NamedTuple):
    cpu_minutes: int  # for one or two architectures; 0 if that is not known
    architectures: int
    memory_each: int
    stated_cores: int  # 0 unless the user gave a number


class BatchJob(NamedTuple):
    own_options: Sequence[str]
    argv: Sequence[str]
    variables: Mapping[str, str]
    modules: Sequence[str]
    cwd: Path
    log: Path
    fetched: Path | None  # a folder to remove when the job ends


def choose_resources(work: Workload, cluster: Cluster | None, settings: Settings) -> dict[str, str]:
    """Give cores, memory and time that fit the build, and the smallest node that may get it."""
    partition = settings.build_partition or settings.partition
    nodes = cluster.in_partition(partition) if cluster else []
    if not partition:
        nodes = [node for node in nodes if node.is_default] or nodes
    cpu_minutes = (work.cpu_minutes or _USUAL_CPU_MINUTES) * max(1, work.architectures // 2)
    useful = cpu_minutes // _MINUTES_FOR_EACH_CORE // settings.nodes
    wanted = min(_MOST_CORES, max(_USUAL_CORES, useful))
    cores = work.stated_cores or min([wanted, *(node.cores for node in nodes)])
    each_mib = work.memory_each >> 20
    memory_mib = min([cores * each_mib + _SPARE_MIB, *(node.memory_mib for node in nodes)])
    if settings.memory:
        memory_mib = parse_size(settings.memory) >> 20
    working = max(1, min(cores, memory_mib // each_mib)) * settings.nodes
    limits = [limit for node in nodes if (limit := _minutes(node.time_limit))]
    minutes = min([_SPARE_MINUTES + math.ceil(2 * cpu_minutes / working), *limits])
    return {
        "partition": partition,
        "account": settings.account,
        "nodes": str(settings.nodes),
        "ntasks-per-node": "1",
        "cpus-per-task": str(cores),
        "mem": f"{memory_mib}M",
        "time": settings.time or str(minutes),
    }


def _minutes(limit: str) -> int | None:
    match = re.fullmatch(r"(?:(\d+)-)?(?:(\d+):)?(\d+):\d+", limit)
    if match is None:
        return None
    days, hours, minutes = (int(part or 0) for part in match.groups())
    return (days * 24 + hours) * 60 + minutes


def write_script(job: BatchJob, resources: Mapping[str, str], settings: Settings) -> str:
    options = [f"--{name}={value}" for name, value in resources.items() if value]
    output = str(job.log).replace("%", "%%")
    options += ["--job-name=cudabuild", f"--output={output}", "--export=ALL"]
    own_options = list(job.own_options)
    if job.fetched:
        options.append("--no-requeue")  # what was fetched goes with the first run
    if settings.nodes > 1:
        options.append("--no-kill")  # a lost node costs its share, not the job
        own_options.append("--spread")
    loaded = shlex.quote(":".join(job.modules))
    load = shlex.join(f"--module={name}" for name in job.modules)
    lines = [
        "#!/bin/bash",
        *map(_directive, [*options, *settings.sbatch_option]),
        "",
        "# The job inherits the submitting shell's environment, these modules included.",
        "# It loads them itself only if they are missing.",
        *(f"export {name}={shlex.quote(value)}" for name, value in job.variables.items()),
        '[ -z "$TMPDIR" ] || [ -d "$TMPDIR" ] || unset TMPDIR',
        f"cd {shlex.quote(str(job.cwd))} || exit",
        f'modules=(); [ "$LOADEDMODULES" = {loaded} ] || modules=({load})',
        "trap : TERM  # a cancelled build gets the time to clean up",
    ]
    if job.fetched:
        lines.append(f"trap {shlex.quote(shlex.join(['rm', '-rf', '--', str(job.fetched)]))} EXIT")
    rest = shlex.join([*own_options, "run", "--", *job.argv])
    lines.append(f'{shlex.join(cudabuild_command())} "${{modules[@]}}" {rest}')
    return "\n".join(lines) + "\n"


def _directive(option: str) -> str:
    if re.search(r'[\n\r\0"\\]', option) or not option.startswith("-"):
        fix = "write it as --name=value, without quotes"
        raise UserError(f"{option!r} cannot be an sbatch option", fix)
    name, equals, value = option.partition("=")
    needs_quotes = equals and re.search(r"[\s#']", value)
    return f'#SBATCH {name}="{value}"' if needs_quotes else f"#SBATCH {option}"
