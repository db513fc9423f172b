"""What sinfo does not tell: each node's CPU, and how much of it one job may have."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import NamedTuple

from .._host.system import MACHINE
from .allocation import leading_number
from .controller import Question

_FIELD = re.compile(
    r"(?:^| )(NodeName|Arch|CPUEfctv|CPUTot|CoreSpecCount|ThreadsPerCore|RealMemory|MemSpecLimit"
    r"|Partitions|PartitionName|MaxCPUsPerNode|MaxMemPerNode|MaxMemPerCPU) *= ?(\S+)"
)


def _keep_what_we_read(output: str) -> str:
    lines = (" ".join(map("=".join, _FIELD.findall(line))) for line in output.splitlines())
    return "\n".join(filter(None, lines))


DETAILS = Question(
    "nodes",
    (
        ("scontrol", "-a", "-o", "show", "nodes"),
        ("scontrol", "-a", "-o", "show", "partitions"),
        ("scontrol", "show", "config"),
    ),
    _keep_what_we_read,
)


class Node(NamedTuple):
    """A node, under the limits of one of its partitions."""

    name: str
    partition: str
    cpu: str  # empty until its slurmd has registered
    cores: int
    memory_mib: int
    mib_for_each_core: int  # 0 if there is no such limit

    @property
    def has_our_cpu(self) -> bool:
        return self.cpu in ("", MACHINE)


def read_nodes(listing: str) -> list[Node]:
    rows = [dict(reversed(_FIELD.findall(line))) for line in listing.splitlines()]
    partitions = {row["PartitionName"]: row for row in rows if "PartitionName" in row}
    of_cluster = {name: value for row in rows if len(row) == 1 for name, value in row.items()}
    return [
        _node(row, name, partitions[name], of_cluster)
        for row in rows
        for name in row.get("Partitions", "").split(",")
        if "NodeName" in row and name in partitions
    ]


def _node(
    node: Mapping[str, str], name: str, partition: Mapping[str, str], cluster: Mapping[str, str]
) -> Node:
    def number(row: Mapping[str, str], key: str) -> int:
        return leading_number(row.get(key, ""))  # 0 for UNLIMITED

    # CPUEfctv came in Slurm 22.05.
    reserved = number(node, "CoreSpecCount") * number(node, "ThreadsPerCore")
    cores = number(node, "CPUEfctv") or number(node, "CPUTot") - reserved
    memory = number(node, "RealMemory") - number(node, "MemSpecLimit")
    # A partition with no limit of its own shows UNLIMITED, and still has the cluster's.
    has_limit = number(partition, "MaxMemPerNode") or number(partition, "MaxMemPerCPU")
    limits = partition if has_limit else cluster
    return Node(
        node["NodeName"],
        name,
        node.get("Arch", ""),
        min(cores, number(partition, "MaxCPUsPerNode") or cores),
        min(memory, number(limits, "MaxMemPerNode") or memory),
        number(limits, "MaxMemPerCPU"),
    )
