"""The driver, the memory, the temporary folder, and whether this node may build."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterator
from pathlib import Path

from .._batch.allocation import temporary_folder
from .._batch.cluster import Cluster
from .._batch.fixes import shell_on, with_memory
from .._core.config import home
from .._core.data import load_table
from .._core.finding import ERROR, WARNING, Finding, Severity
from .._core.fix import Fix
from .._core.process import Environ
from .._core.settings import Settings
from .._core.versions import GIB, Version, format_size, format_version, parse_version
from .._host.machine import Limit
from .._host.system import MACHINE
from .._package.subjects import Subjects
from .._toolchain.model import Component
from .fixes import Fixes

_log = logging.getLogger(__name__)
_LEAST_FOR_A_KNOWN_PACKAGE = 3 * GIB // 2
_TMP_FULL, _TMP_ROOMY = 64 << 20, GIB


def check_driver(driver: Version, cuda: Component | None, fixes: Fixes) -> Iterator[Finding]:
    rows = load_table("compatibility")["driver"]
    least = {int(major): parse_version(version) for major, version in rows.items()}
    needed = least.get(cuda.version[0]) if cuda and cuda.version else None
    if driver and cuda and needed and driver < needed:
        newest = max((major for major, version in least.items() if version <= driver), default=11)
        message = (
            f"this machine's driver {format_version(driver)} cannot run what CUDA "
            f"{format_version(cuda.version)} builds: that takes {format_version(needed)} or later"
        )
        yield Finding("driver-too-old", WARNING, message, fixes.get_cuda((newest,)))


def check_login_node(cluster: Cluster | None, settings: Settings) -> Iterator[Finding]:
    if cluster and cluster.is_login_node and settings.login_builds == "refuse":
        message = "this site does not allow builds on a login node"
        yield Finding("login-node", ERROR, message, Fix.again(submit=True))


def check_cpu(
    partition: str, cluster: Cluster | None, settings: Settings, severity: Severity
) -> Iterator[Finding]:
    """`partition`: where the build, or what it makes, is to run; empty for the default one."""
    if cluster is None or (cluster.job and cluster.job.partition == partition):
        return
    nodes = cluster.nodes_for_job(partition)
    if nodes and not any(node.has_our_cpu for node in nodes):
        there = nodes[0]
        message = (
            f"the nodes of the partition {there.partition} are {there.cpu}, and cannot run this "
            f"{MACHINE} machine's Python or what is built with it"
        )
        fix = shell_on(cluster, settings.account, there.partition)
        yield Finding("other-cpu", severity, message, fix)


def check_memory(
    subjects: Subjects, limit: Limit, cluster: Cluster | None, settings: Settings, builds: bool
) -> Iterator[Finding]:
    needed = subjects.compile_memory
    if limit.amount < needed:
        is_hopeless = subjects.recipes and limit.amount < _LEAST_FOR_A_KNOWN_PACKAGE
        message = (
            f"{limit.origin} allows {format_size(limit.amount)} of memory, "
            f"and one compile can take {format_size(needed)}"
        )
        fix = with_memory(4 * needed, cluster, settings, builds)
        yield Finding("low-memory", ERROR if is_hopeless else WARNING, message, fix)


def check_temporary_folder(environ: Environ) -> Iterator[Finding]:
    folder = temporary_folder(environ)
    status = os.statvfs(folder)
    free = status.f_bavail * status.f_frsize
    if status.f_blocks and free < _TMP_ROOMY:
        message = f"the temporary folder {folder} has only {format_size(free)} free"
        severity: Severity = ERROR if free < _TMP_FULL else WARNING
        yield Finding("tmp-full", severity, message, other_temporary_folder(environ))
    if status.f_flag & os.ST_NOEXEC:
        message = f"{folder} is mounted noexec: a build cannot run or load what it makes there"
        yield Finding("tmp-noexec", WARNING, message, other_temporary_folder(environ))


def other_temporary_folder(environ: Environ) -> Fix:
    """Point TMPDIR at a folder that has room, and where programs may run."""
    present = temporary_folder(environ)
    for parent in (environ.get("SCRATCH"), str(home(environ))):
        if parent and Path(parent, "tmp").resolve() != present and _is_fit(parent):
            folder = os.path.join(parent, "tmp")
            return Fix.run("mkdir", "-p", folder).then(Fix.set_variable("TMPDIR", folder))
    room = format_size(_TMP_ROOMY)
    return Fix.advice(f"set TMPDIR to a folder with {room} free, where programs may run")


def _is_fit(folder: str) -> bool:
    try:
        status = os.statvfs(folder)
    except OSError as error:
        _log.debug("%s cannot hold the temporary folder: %s", folder, error)
        return False
    has_room = status.f_bavail * status.f_frsize >= _TMP_ROOMY
    return has_room and not status.f_flag & os.ST_NOEXEC and os.access(folder, os.W_OK)
