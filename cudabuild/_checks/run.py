"""Run the checks. A new one is a function in this folder, and a line here."""

from __future__ import annotations

from collections.abc import Iterator

from .._batch.cluster import Cluster
from .._core.finding import ERROR, WARNING, Finding
from .._core.settings import Settings
from .._core.storage import Storage
from .._frontends.protocol import Frontend
from .._frontends.request import Activity
from .._host.machine import Machine
from .._package.subjects import Subjects
from .._toolchain.hints import Hints
from .._toolchain.model import Toolchain
from . import architectures, compiler, libraries, loader_path, machine, project, tools, torch
from .fixes import Fixes


def run_checks(
    subjects: Subjects,
    toolchain: Toolchain,
    command: Frontend,
    hints: Hints,
    host: Machine,
    cluster: Cluster | None,
    settings: Settings,
    storage: Storage,
    fixes: Fixes,
) -> Iterator[Finding]:
    request, environ = command.request, hints.environ
    found = [
        *project.check_wrong_package(subjects, request, command.argv),
        *project.check_nccl_net_header(request, toolchain, environ),
        *torch.check_torch(subjects, toolchain, environ, fixes),
        *libraries.check_toolkit(subjects, toolchain, settings, fixes),
        *libraries.check_components(subjects, toolchain, bool(command.argv), storage, fixes),
    ]
    if subjects.uses_torch:
        found += loader_path.check_shadows(toolchain, hints)
    found += loader_path.check_stubs(environ)
    found += compiler.check_compilers(subjects, toolchain, environ, settings, fixes)
    if subjects.uses_torch:
        found += compiler.check_python_headers(toolchain.python, environ, fixes)
        found += compiler.check_conda_linker(toolchain, environ)
    found += tools.check_tools(subjects, request, command.argv, environ, fixes)
    found += machine.check_temporary_folder(environ)
    if subjects.who_needs("cuda"):
        found += architectures.check_architectures(subjects, toolchain, request.is_offline, fixes)
        found += machine.check_driver(host.driver, toolchain.cuda, fixes)
    if subjects.who_needs("cuda") and command.argv:
        found += machine.check_login_node(cluster, settings)
    if (
        subjects.who_needs("cuda")
        and settings.partition
        and request.activity is not Activity.PROGRAM
    ):
        found += machine.check_cpu(
            settings.partition, cluster, settings, ERROR if command.argv else WARNING
        )
    if subjects.uses_torch:
        builds = request.activity not in (Activity.NOTHING, Activity.PROGRAM)
        found += machine.check_memory(subjects, host.memory, cluster, settings, builds)
    for subject in subjects:
        # A recipe's package is kept up to date, and its tree may be large.
        is_build = bool(command.argv)
        if subject.source and not (is_build and (subject.recipe or "cuda" not in subject.needs)):
            from .source_tree import check_source_tree  # late: few commands have a tree

            found += check_source_tree(
                subject, toolchain, settings.repair, is_build, environ, fixes
            )
    stated = [subject.recipe.severity for subject in subjects if subject.recipe]
    for finding in found:
        is_raised = any(severities.get(finding.code) == ERROR for severities in stated)
        yield finding._replace(severity=ERROR) if is_raised else finding
