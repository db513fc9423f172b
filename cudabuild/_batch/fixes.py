"""The user's own call again, in a job with more memory, a GPU or another CPU."""

from __future__ import annotations

from dataclasses import replace

from .._core.fix import Fix
from .._core.process import Environ
from .._core.settings import Settings
from .._core.versions import GIB, format_size
from .cluster import Cluster
from .options import users_value
from .script import Workload, choose_resources

ON_A_GPU = ("srun", "--gpus=1")
# Those of `sbatch_option` that decide whether and where a job runs. srun refuses some others.
_ALSO_OF_SRUN = {
    "account": "A",
    "constraint": "C",
    "gpus": "G",
    "qos": "q",
    "time": "t",
    **dict.fromkeys(("reservation", "gres", "mem", "mem-per-cpu", "mem-per-gpu", "comment"), ""),
}


def with_memory(amount: int, cluster: Cluster | None, settings: Settings, builds: bool) -> Fix:
    """Ask for that much memory, or for as much as a node has."""
    if cluster is None or not (cluster.job or cluster.is_login_node):
        return Fix.advice(f"run it on a machine, or in a job, with {format_size(amount)} of memory")
    partition = settings.build_partition or settings.partition
    nodes = cluster.nodes_for_job(partition, is_for_a_fix=True)
    mebibytes = amount >> 20
    memory = f"--mem={min(mebibytes, max((n.memory_mib for n in nodes), default=mebibytes))}M"
    if builds:  # submit also fetches what a node without a network needs
        return Fix.again(submit=True, settings={"sbatch_option": (memory,)})
    return Fix.again(launcher=new_job(cluster, settings.account, partition, memory))


def with_gpu(cluster: Cluster | None, settings: Settings) -> Fix | None:
    nodes = [node for node in cluster.nodes if "gpu" in node.gres] if cluster else []
    if cluster is None or not nodes:
        return None
    if cluster.job and cluster.job.has_gpus:
        return None  # another job would get no more than this one has
    has_default = any(node.is_default for node in nodes)
    partition = settings.partition or ("" if has_default else nodes[0].partition)
    return Fix.again(launcher=new_job(cluster, settings.account, partition, "--gres=gpu:1"))


def shell_on(cluster: Cluster, account: str, partition: str) -> Fix:
    """Log in afresh on a node: this shell's modules and environment are for another CPU."""
    start = new_job(cluster, account, partition)
    fix = Fix.run(*start, "--export=TERM,HOME,USER", "--pty", "/bin/bash", "-l")
    return fix.with_note("there, load your modules, and build in an environment made on that CPU")


def job_for_a_build(cluster: Cluster, settings: Settings, environ: Environ) -> list[str]:
    """Give the words that run a command in a job such as `submit` would ask for."""
    work = Workload(cpu_minutes=0, architectures=2, memory_each=3 * GIB, stated_cores=settings.jobs)
    resources = choose_resources(work, cluster, replace(settings, nodes=1), environ)
    options = [f"--{name}={value}" for name, value in resources.items() if value]
    options += [
        f"--{name}={value}"
        for name, letter in _ALSO_OF_SRUN.items()
        if (value := users_value(settings, name, letter))
    ]
    return new_job(cluster, "", "", *options)


def new_job(cluster: Cluster, account: str, partition: str, *resources: str) -> list[str]:
    """Give the words that run a command in a job of its own."""
    named = {"account": account, "partition": partition}
    options = [*resources, *(f"--{name}={value}" for name, value in named.items() if value)]
    # Inside a job, srun alone makes a step, which gets no more than the job has.
    return ["salloc", *options, "srun"] if cluster.has_allocation else ["srun", *options]
