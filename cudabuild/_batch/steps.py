"""Job steps that run a command on the other nodes of the current allocation."""

from __future__ import annotations

import itertools
import logging
import re
from collections.abc import Sequence
from typing import NamedTuple

from .._core.process import Environ, run_and_capture
from .._host.system import MACHINE
from .allocation import leading_number

_log = logging.getLogger(__name__)

# These describe the step that we run in, and srun would apply them to the new one.
_OF_OUR_OWN_STEP = re.compile(r"SLURM_(NTASKS|NPROCS|CPU_BIND|DISTRIBUTION|CPUS_PER|TRES_PER).*")
_MIB = 1 << 20
# The same path may hold a compiler for another CPU there, whose objects would be of no use.
CPU_GUARD = (
    f'[ "$(uname -m)" = {MACHINE} ] || '
    f'{{ echo "the CPU of $SLURMD_NODENAME is $(uname -m), and the build is for {MACHINE}" >&2; '
    "exit 1; }"
)


class Step(NamedTuple):
    node: str
    argv: list[str]  # srun, which carries the command's stdin, stdout and stderr
    environ: dict[str, str]
    cores: int
    memory: int  # bytes; 0 if the job has no limit of its own


def steps_on_other_nodes(command: Sequence[str], environ: Environ) -> list[Step]:
    """Return, for each other node of the job, the step that runs `command` on all its cores."""
    clean = {name: value for name, value in environ.items() if not _OF_OUR_OWN_STEP.fullmatch(name)}
    clean["SLURM_OVERLAP"] = "1"  # before 20.11, steps always overlap and srun refuses --overlap
    guarded = ["/bin/sh", "-c", f'{CPU_GUARD}; exec "$@"', "sh", *command]
    steps = []
    for node, cores in cores_by_node(environ).items():
        if node == environ.get("SLURMD_NODENAME"):
            continue
        place = ["--nodes=1", "--ntasks=1", f"--nodelist={node}", f"--cpus-per-task={cores}"]
        manner = ["--export=ALL", "--mpi=none", "--chdir=/", "--job-name=cudabuild"]
        argv = ["srun", *place, *manner, *guarded]
        steps.append(Step(node, argv, clean, cores, _memory_of_node(cores, environ)))
    return steps


def cores_by_node(environ: Environ) -> dict[str, int]:
    """Return the job's cores on each of its nodes; nothing outside a job."""
    listed = environ.get("SLURM_JOB_NODELIST")
    if not listed:
        return {}
    answer = run_and_capture(["scontrol", "show", "hostnames", listed], environ)
    if answer.status != 0:
        _log.debug("scontrol cannot list the nodes %s: %s", listed, answer.stderr)
    cores = []
    # As in "72(x2),36".
    runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", environ.get("SLURM_JOB_CPUS_PER_NODE", ""))
    for count, times in runs:
        cores += [int(count)] * int(times or 1)
    return dict(zip(answer.stdout.split(), itertools.chain(cores, itertools.repeat(1))))


def _memory_of_node(cores: int, environ: Environ) -> int:
    per_node = leading_number(environ.get("SLURM_MEM_PER_NODE", ""))
    per_core = leading_number(environ.get("SLURM_MEM_PER_CPU", ""))
    return (per_node or per_core * cores) * _MIB
