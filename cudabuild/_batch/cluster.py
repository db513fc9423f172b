"""What Slurm says of the cluster, and of the job that we run in."""

from __future__ import annotations

import functools
from typing import NamedTuple

from .._core.errors import UserError
from .._core.files import suggest
from .._core.process import Environ, which
from .._core.storage import Storage
from .allocation import leading_number
from .controller import RETRY_SECONDS, Answer, Controller, Reply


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


class Cluster:
    """The controller is asked only when something depends on its answer."""

    def __init__(self, controller: Controller, job: Job | None, is_for_program: bool) -> None:
        self.job = job
        self._controller = controller
        self._is_for_program = is_for_program

    @functools.cached_property
    def answer(self) -> Answer:
        return self._controller.answer()

    @property
    def is_login_node(self) -> bool:
        if self.job or self._controller.is_configured:
            return self.job is None
        answer = self._answer_at_hand()
        return answer is not None and answer.reply is not Reply.NO_CLUSTER

    def _answer_at_hand(self) -> Answer | None:
        """A program's start asks the controller for nothing but the architectures."""
        return self._controller.kept_answer() if self._is_for_program else self.answer

    @property
    def nodes(self) -> list[NodeKind]:
        answer = self._answer_at_hand()
        return _node_kinds(answer) if answer else []

    def in_partition(self, partition: str) -> list[NodeKind]:
        """Give the nodes of a comma-separated list of partitions; all, if it is empty.

        There are none if the controller has never answered.
        """
        wanted = partition.split(",") if partition else []
        if not {node.partition for node in _node_kinds(self.answer)}.issuperset(wanted):
            self.answer = self._controller.answer(RETRY_SECONDS)  # the partition may be new
        nodes = _node_kinds(self.answer)
        known = {node.partition for node in nodes}
        for name in wanted:
            if known and name not in known:
                raise UserError(f"Slurm has no partition {name}", suggest(name, known))
        return [node for node in nodes if node.partition in (wanted or known)]


def survey_cluster(
    environ: Environ, storage: Storage, is_for_program: bool = False
) -> Cluster | None:
    """`is_for_program`: the command is no build, and each rank of a job may be running it."""
    sinfo = which("sinfo", environ)
    if sinfo is None:
        return None
    controller = Controller(sinfo, environ, storage.cache)
    cluster = Cluster(controller, _own_job(environ), is_for_program)
    if controller.is_configured or is_for_program:
        return cluster
    return None if cluster.answer.reply is Reply.NO_CLUSTER else cluster


def _node_kinds(answer: Answer) -> list[NodeKind]:
    rows = [line.strip().split("|") for line in answer.listing.splitlines()]
    return [_node_kind(*row) for row in rows if len(row) == 6]


def _node_kind(
    partition: str, gres: str, features: str, cores: str, memory: str, time_limit: str
) -> NodeKind:
    name, is_default = partition.rstrip("*"), partition.endswith("*")
    sizes = leading_number(cores), leading_number(memory)
    return NodeKind(name, gres, features, *sizes, time_limit, is_default)


def _own_job(environ: Environ) -> Job | None:
    if "SLURM_JOB_ID" not in environ and "SLURM_JOBID" not in environ:
        return None
    nodes = leading_number(environ.get("SLURM_JOB_NUM_NODES", "1"))
    return Job(nodes, environ.get("SLURM_JOB_PARTITION", ""), "SLURM_GPUS_ON_NODE" in environ)
