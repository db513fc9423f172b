"""The cores, memory and GPUs that this job really has."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from .._core.archs import Arch, parse_archs
from .._core.files import read_start
from .._core.process import Environ, run_and_capture, which
from .._core.versions import Version, parse_version


class Limit(NamedTuple):
    amount: int
    origin: str


class Machine(NamedTuple):
    cores: Limit
    memory: Limit
    gpus: tuple[Arch, ...]
    driver: Version


def survey_machine(
    environ: Environ,
    job_cores: Iterable[Limit] = (),
    job_memory: Iterable[Limit] = (),
    root: Path = Path("/"),
) -> Machine:
    """Give the least of what the hardware, the cgroup and the batch job allow."""
    cores = [Limit(len(os.sched_getaffinity(0)), "this machine"), *_cgroup_cores(root), *job_cores]
    free = re.search(r"MemAvailable:\s*(\d+)", read_start(root / "proc/meminfo"))
    memory = [Limit(int(free[1]) << 10 if free else 1 << 40, "this machine")]
    memory += [*_cgroup_memory(root), *job_memory]
    return Machine(min(cores), min(memory), *_gpus(environ))


def _cgroup_folders(controller: str, root: Path) -> Iterator[Path]:
    """Ours and those above it, since Slurm sets the limit on the job and runs us in a task."""
    for line in read_start(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            mount = root / "sys/fs/cgroup" / controllers
            parts = Path(path).parts[1:]
            yield from (mount.joinpath(*parts[:depth]) for depth in range(len(parts) + 1))


def _cgroup_memory(root: Path) -> Iterator[Limit]:
    for folder in _cgroup_folders("memory", root):
        for name in ("memory.max", "memory.high", "memory.limit_in_bytes"):
            text = read_start(folder / name).strip()
            if text.isdecimal():
                yield Limit(int(text), "the cgroup")


def _cgroup_cores(root: Path) -> Iterator[Limit]:
    for folder in _cgroup_folders("cpu", root):
        names = ("cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
        words = " ".join(read_start(folder / name) for name in names).split()
        if len(words) == 2 and all(word.isdecimal() and int(word) for word in words):
            yield Limit(math.ceil(int(words[0]) / int(words[1])), "the cgroup")


def _gpus(environ: Environ) -> tuple[tuple[Arch, ...], Version]:
    module = re.search(r"\d{3}\.\d+(\.\d+)?", read_start(Path("/proc/driver/nvidia/version")))
    driver = parse_version(module[0]) if module else ()
    program = which("nvidia-smi", environ)
    if program is None:
        return (), driver
    query = ["--query-gpu=compute_cap,driver_version", "--format=csv,noheader"]
    rows = re.findall(
        r"^(\d+\.\d), *([\d.]+)", run_and_capture([program, *query], environ, 10).stdout, re.M
    )
    archs = parse_archs(" ".join(capability for capability, _ in rows))
    return archs, parse_version(rows[0][1]) if rows else driver
