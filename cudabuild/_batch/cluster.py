"""What Slurm says of the cluster, and of the job that we run in."""

from __future__ import annotations

import contextlib
import functools
import grp
import os
from typing import NamedTuple

from .._core.errors import UserError
from .._core.files import suggest
from .._core.process import Environ, which
from .._core.storage import Storage
from .allocation import is_beside_its_job, leading_number
from .controller import DAY_SECONDS, PARTITIONS, RETRY_SECONDS, Answer, Controller, Reply
from .nodes import DETAILS, Node, read_nodes


class NodeKind(NamedTuple):
    partition: str
    gres: str
    features: str
    cores: int
    memory_mib: int
    time_limit: str
    is_default: bool
    groups: str = "all"  # those that may use its partition

    @property
    def is_open_to_us(self) -> bool:
        if self.groups.lower() == "all" or os.geteuid() == 0:
            return True
        for name in self.groups.split(","):
            with contextlib.suppress(KeyError):  # a group that this machine does not know
                if grp.getgrnam(name).gr_gid in (os.getegid(), *os.getgroups()):
                    return True
        return False


class Job(NamedTuple):
    nodes: int
    partition: str
    has_gpus: bool


class Cluster:
    """The controller is asked only when something depends on its answer."""

    def __init__(self, controller: Controller, environ: Environ, is_for_program: bool) -> None:
        job = _own_job(environ)
        self.has_allocation = job is not None  # so srun makes a step in it, and no new job
        self.job = None if is_beside_its_job(environ) else job
        self._controller = controller
        self._is_for_program = is_for_program

    @functools.cached_property
    def answer(self) -> Answer:
        return self._controller.answer(PARTITIONS)

    @property
    def is_login_node(self) -> bool:
        if self.job or self._controller.is_configured:
            return self.job is None
        answer = self._answer_at_hand()
        return answer is not None and answer.reply is not Reply.NO_CLUSTER

    def _answer_at_hand(self) -> Answer | None:
        """A program's start asks the controller for nothing but the architectures."""
        return self._controller.kept_answer(PARTITIONS) if self._is_for_program else self.answer

    @property
    def nodes(self) -> list[NodeKind]:
        answer = self._answer_at_hand()
        return [node for node in _node_kinds(answer) if node.is_open_to_us] if answer else []

    def nodes_for_job(self, partition: str, is_for_a_fix: bool = False) -> list[Node]:
        """Give those of a comma-separated list of partitions, or of the default one.

        There are none if the controller has never answered.
        """
        may_ask = not (is_for_a_fix and self._is_for_program)
        kinds = _node_kinds(self.answer) if may_ask else self.nodes
        default = [kind for kind in kinds if kind.is_default] or kinds
        wanted = set(partition.split(",") if partition else (kind.partition for kind in default))
        answer = self._controller.kept_answer(DETAILS)
        nodes = read_nodes(answer.listing) if answer else []
        if may_ask and kinds:
            is_new = not wanted <= {node.partition for node in nodes}
            answer = self._controller.answer(DETAILS, RETRY_SECONDS if is_new else DAY_SECONDS)
            nodes = read_nodes(answer.listing)
        # scontrol takes one cluster only, where sinfo takes a list.
        nodes = nodes or [Node("", k.partition, "", k.cores, k.memory_mib, 0) for k in kinds]
        # A cloud's partition has no cores while all its nodes are off.
        return [node for node in nodes if node.partition in wanted and node.cores > 0]

    def in_partition(self, partition: str) -> list[NodeKind]:
        """Give the nodes of a comma-separated list of partitions; if it is empty, all ours.

        There are none if the controller has never answered.
        """
        wanted = partition.split(",") if partition else []
        if not {node.partition for node in _node_kinds(self.answer)}.issuperset(wanted):
            self.answer = self._controller.answer(
                PARTITIONS, RETRY_SECONDS
            )  # the partition may be new
        nodes = _node_kinds(self.answer)
        known = {node.partition for node in nodes}
        for name in wanted:
            if known and name not in known:
                raise UserError(f"Slurm has no partition {name}", suggest(name, known))
        if wanted:
            return [node for node in nodes if node.partition in wanted]
        return [node for node in nodes if node.is_open_to_us] or nodes


def survey_cluster(
    environ: Environ, storage: Storage, is_for_program: bool = False
) -> Cluster | None:
    """`is_for_program`: the command is no build, and each rank of a job may be running it."""
    sinfo = which("sinfo", environ)
    if sinfo is None:
        return None
    controller = Controller(sinfo, environ, storage.cache)
    cluster = Cluster(controller, environ, is_for_program)
    if controller.is_configured or is_for_program or cluster.has_allocation:
        return cluster
    return None if cluster.answer.reply is Reply.NO_CLUSTER else cluster


def _node_kinds(answer: Answer) -> list[NodeKind]:
    rows = [line.strip().split("|") for line in answer.listing.splitlines()]
    return [_node_kind(*row) for row in rows if len(row) in (6, 7)]


def _node_kind(
    partition: str,
    gres: str,
    features: str,
    cores: str,
    memory: str,
    time_limit: str,
    groups: str = "all",
) -> NodeKind:
    name, is_default = partition.rstrip("*"), partition.endswith("*")
    sizes = leading_number(cores), leading_number(memory)
    return NodeKind(name, gres, features, *sizes, time_limit, is_default, groups)


def _own_job(environ: Environ) -> Job | None:
    if "SLURM_JOB_ID" not in environ and "SLURM_JOBID" not in environ:
        return None
    nodes = leading_number(environ.get("SLURM_JOB_NUM_NODES", "1"))
    return Job(nodes, environ.get("SLURM_JOB_PARTITION", ""), "SLURM_GPUS_ON_NODE" in environ)
