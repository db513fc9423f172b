"""The cores, memory and scratch that a batch job's variables grant: Slurm's, PBS's or LSF's."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterator
from pathlib import Path

from .._core.log import logging_errors
from .._core.process import Environ
from .._core.versions import parse_size, parse_version
from .._host.machine import Limit

_log = logging.getLogger(__name__)
_CORE_VARIABLES = (
    "SLURM_CPUS_PER_TASK",
    "SLURM_CPUS_ON_NODE",
    "SLURM_JOB_CPUS_PER_NODE",
    "NCPUS",
    "PBS_NUM_PPN",
    "LSB_DJOB_NUMPROC",
)
_SCRATCH_VARIABLES = ("SLURM_TMPDIR", "LOCAL_SCRATCH", "PBS_JOBFS")
_JOB_VARIABLES = (
    *("SLURM_CLUSTER_NAME", "SLURM_JOB_ID", "SLURM_STEP_ID", "SLURM_JOB_PARTITION"),
    *("SLURM_JOB_ACCOUNT", "SLURM_JOB_QOS", "SLURM_JOB_NODELIST", "SLURM_JOB_GPUS"),
    *("SLURM_MEM_PER_NODE", "SLURM_MEM_PER_CPU", "PBS_JOBID", "PBS_QUEUE", "LSB_JOBID"),
    *_CORE_VARIABLES,
)


def job_variables(environ: Environ) -> dict[str, str]:
    """Give what tells an admin which job this is, without asking the controller."""
    return {name: environ[name] for name in _JOB_VARIABLES if environ.get(name)}


def is_beside_its_job(environ: Environ) -> bool:
    """Tell whether this is salloc's shell, which stays on the submitting host, outside the job."""
    return "SLURM_SUBMIT_HOST" in environ and "SLURMD_NODENAME" not in environ


def job_cores(environ: Environ) -> list[Limit]:
    if is_beside_its_job(environ):
        return []
    for name in _CORE_VARIABLES:
        if count := leading_number(environ.get(name, "")):
            return [Limit(count, name)]
    return []


def job_memory(environ: Environ) -> Iterator[Limit]:
    if is_beside_its_job(environ):
        return
    held = environ.get("SLURM_CPUS_ON_NODE") or environ.get("SLURM_CPUS_PER_TASK", "")
    for name, count in (("SLURM_MEM_PER_NODE", 1), ("SLURM_MEM_PER_CPU", leading_number(held))):
        with logging_errors(_log, f"reading {name}", ValueError):
            size = parse_size(environ.get(name) or "0", default_unit="M")
            if size:  # --mem=0 means the whole node
                yield Limit(size * max(count, 1), name)


def temporary_folder(environ: Environ) -> Path:
    """Give the user's choice, else the job's local scratch, else /tmp."""
    folders = [environ.get(name, "") for name in ("TMPDIR", *_SCRATCH_VARIABLES)]
    return Path(next(filter(_is_writable_folder, folders), "/tmp")).resolve()


def _is_writable_folder(path: str) -> bool:
    """gcc and Python pass over a TMPDIR that is not."""
    return os.path.isdir(path) and os.access(path, os.W_OK)


def leading_number(text: str) -> int:
    """Read 72 from "72(x2),36", and 0 from what holds no number."""
    numbers = parse_version(text)
    return numbers[0] if numbers else 0
