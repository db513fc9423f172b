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
from .._core.process import Environ, run_and_capture
from .._core.settings import Settings
from .._core.versions import parse_size
from .cluster import Cluster
from .nodes import Node
from .options import build_partition, users_value, words_of
from .steps import CPU_GUARD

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


def choose_resources(
    work: Workload, cluster: Cluster | None, settings: Settings, environ: Environ
) -> dict[str, str]:
    """Give cores, memory and time that fit the build, and the smallest node that may get it."""
    partition = build_partition(settings, environ)
    kinds = cluster.in_partition(partition) if cluster else []
    if not partition:
        kinds = [kind for kind in kinds if kind.is_default] or kinds
    every = cluster.nodes_for_job(partition) if cluster else []
    nodes = [node for node in every if node.has_our_cpu]
    cpu_minutes = (work.cpu_minutes or _USUAL_CPU_MINUTES) * max(1, work.architectures // 2)
    useful = cpu_minutes // _MINUTES_FOR_EACH_CORE // settings.nodes
    wanted = min(_MOST_CORES, max(_USUAL_CORES, useful))
    cores = min([wanted, *(node.cores for node in nodes)])
    if work.stated_cores:
        cores = min(
            work.stated_cores, max((node.cores for node in nodes), default=work.stated_cores)
        )
    each_mib = work.memory_each >> 20
    memory_mib = min(
        [cores * each_mib + _SPARE_MIB, *(_most_mib(n, cores, each_mib) for n in nodes)]
    )
    if settings.memory:
        memory_mib = parse_size(settings.memory) >> 20
        most = max((_most_mib(node, node.cores, each_mib) for node in nodes), default=memory_mib)
        if memory_mib > most:  # sbatch may take it, and leave it pending for ever
            cause = f"no job in the partition {nodes[0].partition} gets {settings.memory} on a node"
            raise UserError(cause, f"give --memory={most}M, or another --build-partition")
    working = max(1, min(cores, memory_mib // each_mib)) * settings.nodes
    limits = [limit for kind in kinds if (limit := _minutes(kind.time_limit))]
    minutes = min([_SPARE_MINUTES + math.ceil(2 * cpu_minutes / working), *limits])
    has_own_memory = users_value(settings, "mem-per-cpu") or users_value(settings, "mem-per-gpu")
    return {
        "partition": partition,
        "account": settings.account,
        "nodes": str(settings.nodes),
        "ntasks-per-node": "1",
        "cpus-per-task": str(cores),
        "mem": "" if has_own_memory else f"{memory_mib}M",  # sbatch takes only one of the three
        "time": settings.time or str(minutes),
        "exclude": _host_list([node.name for node in every if not node.has_our_cpu], environ),
    }


def _most_mib(node: Node, cores: int, each_mib: int) -> int:
    """Slurm adds cores to a job that is over its limit for each: let it, for one compile's room."""
    if not node.mib_for_each_core:
        return node.memory_mib
    wanted = max(cores * node.mib_for_each_core, each_mib + _SPARE_MIB)
    return min(wanted, node.cores * node.mib_for_each_core, node.memory_mib)


def _host_list(names: Sequence[str], environ: Environ) -> str:
    """Give `g[1-500]`. scontrol works that out without the controller."""
    listed = ",".join(dict.fromkeys(names))
    question = ["scontrol", "show", "hostlistsorted", listed]
    return listed and (run_and_capture(question, environ).stdout.strip() or listed)


def _minutes(limit: str) -> int | None:
    match = re.fullmatch(r"(?:(\d+)-)?(?:(\d+):)?(\d+):\d+", limit)
    if match is None:
        return None
    days, hours, minutes = (int(part or 0) for part in match.groups())
    return (days * 24 + hours) * 60 + minutes


def job_options(job: BatchJob, resources: Mapping[str, str], settings: Settings) -> list[str]:
    """Give sbatch's options. The user's come last, and so they win."""
    options = [f"--{name}={value}" for name, value in resources.items() if value]
    output = str(job.log).replace("%", "%%")
    options += ["--job-name=cudabuild", f"--output={output}", "--export=ALL"]
    if job.fetched:
        options.append("--no-requeue")  # what was fetched goes with the first run
    if settings.nodes > 1:
        options.append("--no-kill")  # a lost node costs its share, not the job
    return [*options, *settings.sbatch_option]


def write_script(job: BatchJob, options: Sequence[str], settings: Settings) -> str:
    own_options = [*job.own_options, *(["--spread"] if settings.nodes > 1 else [])]
    loaded = shlex.quote(":".join(job.modules))
    load = shlex.join(f"--module={name}" for name in job.modules)
    lines = [
        "#!/bin/bash",
        *map(_directive, options),
        "",
        "# The job inherits the submitting shell's environment, these modules included.",
        "# It loads them itself only if they are missing.",
        *(f"export {name}={shlex.quote(value)}" for name, value in job.variables.items()),
        "unset SLURM_CLUSTERS  # the job is on its cluster now",
        '[ -z "$TMPDIR" ] || [ -d "$TMPDIR" ] || unset TMPDIR',
        f"cd {shlex.quote(str(job.cwd))} || exit",
        f'modules=(); [ "$LOADEDMODULES" = {loaded} ] || modules=({load})',
        "trap : TERM  # a cancelled build gets the time to clean up",
    ]
    if job.fetched:
        lines.append(f"trap {shlex.quote(shlex.join(['rm', '-rf', '--', str(job.fetched)]))} EXIT")
    lines.append(CPU_GUARD)
    rest = shlex.join([*own_options, "run", "--", *job.argv])
    lines.append(f'{shlex.join(cudabuild_command())} "${{modules[@]}}" {rest}')
    return "\n".join(lines) + "\n"


def _directive(option: str) -> str:
    words = []
    for word in words_of(option):
        name, equals, value = word.partition("=")
        words.append(f'{name}="{value}"' if equals and re.search(r"[\s#']", value) else word)
    return " ".join(["#SBATCH", *words])
