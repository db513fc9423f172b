"""Fetch, on the submitting node, all that the job would get from the network."""

from __future__ import annotations

import contextlib
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from .._checks.libraries import check_module_before_wheels
from .._checks.torch import cuda_of_torch
from .._core import supervise
from .._core.errors import UserError
from .._core.requirements import requirement_name
from .._core.versions import parse_version
from .._frontends.dispatch import parse_command
from .._frontends.installer import Resolved
from .._frontends.installer_cache import is_unpacked_by_installer
from .._frontends.prefetch import NeedsNetwork, Prefetcher
from .._frontends.protocol import Action
from .._package.build_environment import BuildEnvironment
from .._package.downloads import Downloads
from .._package.met_package import Package
from .._package.nvidia_libraries import kind_of, newer_requirements
from .._package.recipes import Recipe
from .._toolchain.cuda.fetch import FIRST_WITH_NVCC, is_fetched, toolkit_requirement
from .plan import Plan, make_plan
from .session import Session
from .survey import Survey, survey_and_check
from .verification import library_supply


class Fetched(NamedTuple):
    argv: Sequence[str]  # the command, with addresses of archives replaced by the fetched files
    variables: Mapping[str, str]


def prefetch(plan: Plan, folder: Path) -> Fetched:
    call = plan.survey.call
    argv, variables = call.frontend.with_cache_in(folder, call.environ)
    if argv != list(call.frontend.argv):
        environ = {**call.environ, **variables}
        changed = call._replace(frontend=parse_command(argv, environ, call.cwd), environ=environ)
        plan = make_plan(survey_and_check(changed))
        asked, kept = call.request, changed.request
        if (asked.uses_cache, asked.built_anew) != (kept.uses_cache, kept.built_anew):
            variables["CUDABUILD_WHEEL_CACHE"] = "0"  # for the options that had to go
    with supervise.stopping_signals(), contextlib.closing(Session(plan)) as session:
        _make_environment(session)
        try:
            fetched = _fetch(session, folder)
        except NeedsNetwork as reason:
            call.console.say(f"not all can be fetched, so this job needs a network:\n  {reason}")
            return Fetched(call.frontend.argv, {})
        except UserError as error:
            raise session.hook.failure or error from None
    return Fetched(fetched.argv, {**variables, **fetched.variables})


def _make_environment(session: Session) -> None:
    """Make a project's venv, which may take a download of Python."""
    call = session.plan.survey.call
    for step in session.plan.steps_for(Action.ENVIRONMENT):
        status, output = session.capture(step.argv, call.environ)
        if status:
            raise UserError(f"cannot {step.text}:\n{output.strip()}", "mend the request", 1)
        session.use(make_plan(survey_and_check(call)), resolving=True)
    if session.plan.survey.toolchain.python is None:
        raise UserError("there is no Python to install into", "activate one, or give --python")


def _fetch(session: Session, folder: Path) -> Fetched:
    plan, survey, call = session.plan, session.plan.survey, session.plan.survey.call
    prefetcher = call.frontend.prefetcher(plan.command_facts, session, folder)
    report = _download_request(session, prefetcher)
    packages = list(session.hook.met.values())
    given = [item.location for item in call.request.wanted]
    downloads = Downloads(folder, given, call.environ, call.console.say)
    for item in report:
        if item.download.get("vcs_info", {}).get("vcs") == "git":
            downloads.mirror(item.download["url"], item.download["vcs_info"]["commit_id"])
    for package in packages:
        if prefetcher.downloads_by_installing:
            _install_build_requirements(package, session)
        else:
            _download_build_requirements(
                package, prefetcher, session.hook.request.build_constraints
            )
    compiles = any("cuda" in package.subject.needs for package in packages)
    _fetch_toolkit(survey, report, prefetcher, compiles)
    for recipe in filter(None, (package.subject.recipe for package in packages)):
        downloads.fetch_for(recipe, plan.view.identity.cuda)
        if recipe.library_symbols and call.settings.add_libraries:
            _fetch_newer_libraries(recipe, survey, report, prefetcher)
    if prefetcher.go_offline(downloads.variables()):
        _download_request(session, prefetcher)  # better to learn it now than after the queue
    return Fetched(prefetcher.offline_argv(), downloads.variables())


def _download_request(session: Session, prefetcher: Prefetcher) -> list[Resolved]:
    session.use(session.plan, resolving=True, meets_all=True)
    try:
        prefetcher.resolve()
        session.hook.is_scouting = prefetcher.downloads_by_installing
        return prefetcher.download_request()
    except NeedsNetwork as reason:
        raise session.hook.failure or reason from None


def _install_build_requirements(package: Package, session: Session) -> None:
    folder = Path(tempfile.mkdtemp(prefix="requirements-", dir=session.folder))
    installer, source = session.plan.survey.installer, package.source
    environment = BuildEnvironment(
        package.spec, source, installer, package.request, package.environ, folder
    )
    may_be_editable = not is_unpacked_by_installer(source.folder)
    environment.fill(may_be_editable)
    for kind in ("wheel", "editable") if may_be_editable else ("wheel",):
        environment.complete(kind, {})


def _download_build_requirements(
    package: Package, prefetcher: Prefetcher, constraints: Sequence[str]
) -> None:
    named = package.requirements or package.spec.requirements
    wanted = [text for text in named if not requirement_name(text).startswith("torch")]
    try:
        prefetcher.download_for_build([*wanted, "wheel"], constraints)
    except UserError:  # only an old setuptools asks for wheel, so an index need not have it
        if wanted:
            prefetcher.download_for_build(wanted, constraints)


def _fetch_toolkit(
    survey: Survey, report: Sequence[Resolved], prefetcher: Prefetcher, compiles: bool
) -> None:
    present = survey.toolchain.torch
    coming = [cuda_of_torch(item.version, item.requires) for item in report if item.name == "torch"]
    cuda = coming[0] if coming else present.cuda if present else ()
    needs_toolkit = survey.toolchain.cuda is None and survey.call.settings.fetch_toolkit
    if not needs_toolkit or cuda < FIRST_WITH_NVCC:
        return
    if compiles and not is_fetched(cuda, survey.call.storage.state):
        survey.call.console.report(check_module_before_wheels(cuda, survey.fixes))
    prefetcher.download([toolkit_requirement(cuda)])


def _fetch_newer_libraries(
    recipe: Recipe, survey: Survey, report: Sequence[Resolved], prefetcher: Prefetcher
) -> None:
    """Fetch the NVIDIA wheels that the job will add, as those of its torch are too old."""
    kinds = [kind_of(soname, survey.toolchain.kinds) for soname in recipe.library_symbols]
    coming = [item for item in report if any(kind and item.name in kind.wheels for kind in kinds)]
    for item in coming:
        smallest_step = newer_requirements(item.name, parse_version(item.version))[:1]
        prefetcher.download(smallest_step, with_dependencies=False)
    if not coming:  # torch is there, so the job finds them in place
        supply = library_supply(survey)
        for shortfall in supply.declared_shortfalls(recipe):
            supply.find_or_fetch(shortfall, recipe.name)
