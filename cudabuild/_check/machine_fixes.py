"""How to get more memory, a GPU, or a better temporary folder."""

from __future__ import annotations

import logging
import os
from pathlib import Path

from .._config import home
from .._core.fix import Fix
from .._model import Environ
from .._settings import Settings
from .._survey.machine import temporary_folder
from .._survey.slurm import Cluster
from .._versions import GIB, show_size

_log = logging.getLogger(__name__)
ROOMY = GIB


def with_memory(amount: int, cluster: Cluster | None, settings: Settings, builds: bool) -> Fix:
    """The user's call in a Slurm job with that much memory, or as much as a node has."""
    if cluster is None:
        return Fix.advice(f"run it on a machine, or in a job, with {show_size(amount)} of memory")
    partition = settings.build_partition or settings.partition
    nodes = [n for n in cluster.nodes if (n.partition == partition if partition else n.is_default)]
    mebibytes = amount >> 20
    memory = f"--mem={min(mebibytes, max((n.memory_mib for n in nodes), default=mebibytes))}M"
    if builds:  # submit also fetches what a node without a network needs
        return Fix.again(submit=True, settings={"sbatch_option": (memory,)})
    return Fix.again(launcher=_new_job(cluster, settings.account, partition, memory))


def with_gpu(cluster: Cluster | None, settings: Settings) -> Fix | None:
    nodes = [node for node in cluster.nodes if "gpu" in node.gres] if cluster else []
    if cluster is None or not nodes:
        return None
    has_default = any(node.is_default for node in nodes)
    partition = settings.partition or ("" if has_default else nodes[0].partition)
    return Fix.again(launcher=_new_job(cluster, settings.account, partition, "--gres=gpu:1"))


def _new_job(cluster: Cluster, account: str, partition: str, resource: str) -> list[str]:
    named = {"account": account, "partition": partition}
    options = [resource, *(f"--{name}={value}" for name, value in named.items() if value)]
    # Inside a job, srun alone makes a step, which gets no more than the job has.
    return ["salloc", *options, "srun"] if cluster.in_job else ["srun", *options]


def other_temporary_folder(environ: Environ) -> Fix:
    """Point TMPDIR at a folder that has room, and where programs may run."""
    present = temporary_folder(environ)
    for parent in (environ.get("SCRATCH"), str(home(environ))):
        if parent and Path(parent, "tmp").resolve() != present and _is_fit(parent):
            folder = os.path.join(parent, "tmp")
            return Fix.run("mkdir", "-p", folder).then(Fix.set_variable("TMPDIR", folder))
    return Fix.advice(
        f"set TMPDIR to a folder with {show_size(ROOMY)} free, where programs may run"
    )


def _is_fit(folder: str) -> bool:
    try:
        status = os.statvfs(folder)
    except OSError as error:
        _log.debug("%s cannot hold the temporary folder: %s", folder, error)
        return False
    has_room = status.f_bavail * status.f_frsize >= ROOMY
    return has_room and not status.f_flag & os.ST_NOEXEC and os.access(folder, os.W_OK)
