"""Fetch, on the submitting node, all that the job would get from the network."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from .._checks.torch import cuda_of_torch
from .._core.errors import UserError
from .._core.requirements import requirement_name
from .._core.versions import parse_version
from .._frontends.installer import Resolved
from .._frontends.prefetch import Prefetcher
from .._package.downloads import Downloads
from .._package.hook_service import Package
from .._package.nvidia_libraries import kind_of, newer_requirements
from .._package.recipes import Recipe
from .._toolchain.cuda.fetch import FIRST_WITH_NVCC, toolkit_requirement
from .session import Session
from .survey import Survey
from .verification import library_supply


class Fetched(NamedTuple):
    argv: Sequence[str]  # the command, with addresses of archives replaced by the fetched files
    variables: Mapping[str, str]


def prefetch(session: Session, folder: Path) -> Fetched:
    plan, survey, call = session.plan, session.plan.survey, session.plan.survey.call
    session.use(plan, resolving=True, meets_all=True)
    prefetcher = call.frontend.prefetcher(plan.command_facts, session, folder)
    try:
        report = prefetcher.resolve()
    except UserError as error:
        raise session.hook.failure or error from None
    packages = list(session.hook.met.values())
    given = [item.location for item in call.request.wanted]
    downloads = Downloads(folder, given, call.environ, call.console.say)
    for item in report:
        if item.download.get("vcs_info", {}).get("vcs") == "git":
            downloads.mirror(item.download["url"], item.download["vcs_info"]["commit_id"])
    prefetcher.download_archives(report)
    for package in packages:
        constraints = session.hook.request.build_constraints
        prefetcher.download_for_build(_build_requirements(package), constraints)
    _fetch_toolkit(survey, report, prefetcher)
    for recipe in filter(None, (package.subject.recipe for package in packages)):
        downloads.fetch_for(recipe, plan.view.identity.cuda)
        if recipe.library_symbols and call.settings.add_libraries:
            _fetch_newer_libraries(recipe, survey, report, prefetcher)
    return Fetched(prefetcher.offline_argv(), downloads.variables())


def _build_requirements(package: Package) -> list[str]:
    wanted = [*(package.requirements or package.spec.requirements), "wheel"]
    return [text for text in wanted if not requirement_name(text).startswith("torch")]


def _fetch_toolkit(survey: Survey, report: Sequence[Resolved], prefetcher: Prefetcher) -> None:
    present = survey.toolchain.torch
    coming = [cuda_of_torch(item.version, item.requires) for item in report if item.name == "torch"]
    cuda = coming[0] if coming else present.cuda if present else ()
    needs_toolkit = survey.toolchain.cuda is None and survey.call.settings.fetch_toolkit
    if needs_toolkit and cuda >= FIRST_WITH_NVCC:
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
