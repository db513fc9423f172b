"""What Slurm says of the cluster, and of the job that we run in."""

from __future__ import annotations

import re
from typing import NamedTuple

from .._core.errors import UserError
from .._core.files import suggest
from .._core.process import TIMED_OUT, Environ, run_and_capture, which

_SECONDS_FOR_SINFO = 0.8


class NodeKind(NamedTuple):
    partition: str
    gres: str
    features: str
    cores: int
    memory_mib: int
    time_limit: str
    is_default: bool


class Job(NamedTuple):
    nodes: int
    partition: str
    has_gpus: bool


class Cluster(NamedTuple):
    nodes: tuple[NodeKind, ...]  # empty when the controller did not answer
    job: Job | None  # None on a login node

    def in_partition(self, partition: str) -> list[NodeKind]:
        """Give the nodes of a comma-separated list of partitions; all, if it is empty."""
        known = {node.partition for node in self.nodes}
        wanted = partition.split(",") if partition else known
        for name in wanted:
            if known and name not in known:
                raise UserError(f"Slurm has no partition {name}", suggest(name, known))
        return [node for node in self.nodes if node.partition in wanted]


def survey_cluster(environ: Environ, timeout: int = 0) -> Cluster | None:
    sinfo = which("sinfo", environ)
    if sinfo is None:
        return None
    plain = {name: value for name, value in environ.items() if not name.startswith("SINFO_")}
    question = [str(sinfo), "-h", "-e", "-o", "%P|%G|%f|%c|%m|%l"]
    result = run_and_capture(question, plain, timeout or _SECONDS_FOR_SINFO)
    if result.status not in (0, TIMED_OUT) and "contact slurm controller" not in result.stderr:
        return None  # installed, but not part of a cluster
    rows = [line.strip().split("|") for line in result.stdout.splitlines()]
    return Cluster(tuple(_node_kind(*row) for row in rows if len(row) == 6), _own_job(environ))


def _node_kind(
    partition: str, gres: str, features: str, cores: str, memory: str, time_limit: str
) -> NodeKind:
    name, is_default = partition.rstrip("*"), partition.endswith("*")
    return NodeKind(name, gres, features, _digits(cores), _digits(memory), time_limit, is_default)


def _digits(text: str) -> int:
    return int(re.sub(r"\D", "", text) or 0)


def _own_job(environ: Environ) -> Job | None:
    if "SLURM_JOB_ID" not in environ and "SLURM_JOBID" not in environ:
        return None
    nodes = _digits(environ.get("SLURM_JOB_NUM_NODES", "1"))
    return Job(nodes, environ.get("SLURM_JOB_PARTITION", ""), "SLURM_GPUS_ON_NODE" in environ)
