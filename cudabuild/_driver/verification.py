"""Hand a survey's facts to `verify`, to `explain` and to the supply of libraries."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from .._core.files import files_in
from .._core.finding import WARNING, Finding
from .._core.fix import Fix, RunCudabuild
from .._core.process import Environ
from .._core.requirements import canonical_name
from .._diagnose.explain.diagnose import Diagnoser
from .._diagnose.explain.remedies import Circumstances
from .._diagnose.verify import package as checks
from .._diagnose.verify.importing import check_import
from .._diagnose.verify.surroundings import Surroundings
from .._host.binaries import SHARED_LIBRARY_NAME, TargetBinaries
from .._host.installed import Distribution
from .._host.torch import find_torch
from .._package.job_needs import find_job_needs
from .._package.library_supply import LibrarySupply
from .._package.met_package import Package
from .._package.prebuilt_parts import prebuilt_parts
from .._toolchain.view import make_view
from .plan import Plan, make_plan
from .survey import Survey


def _binaries(survey: Survey) -> TargetBinaries:
    return TargetBinaries(survey.toolchain.python, survey.toolchain.torch, survey.call.environ)


def surroundings_of(survey: Survey, binaries: TargetBinaries | None = None) -> Surroundings:
    call = survey.call
    binaries = binaries or _binaries(survey)
    return Surroundings(
        binaries, survey.toolchain, survey.recipes, call.environ, call.storage.state
    )


def diagnoser_of(survey: Survey, is_behind_cudabuild: bool = False) -> Diagnoser:
    call = survey.call
    sources = [subject.source.folder for subject in survey.subjects if subject.source]
    circumstances = Circumstances(
        survey.fixes, call.request, survey.machine, survey.cluster, call.settings, call.cwd, sources
    )
    is_behind = is_behind_cudabuild or bool(call.frontend.argv)
    return Diagnoser(call.config.data_dirs, circumstances, is_behind)


def library_supply(survey: Survey) -> LibrarySupply:
    call, python = survey.call, survey.toolchain.python
    assert python is not None

    def fetch(folder: Path, requirement: str) -> None:
        survey.installer.install_into(folder, [requirement], call.environ, with_dependencies=False)

    is_for_user = call.request.for_user or not os.access(python.site, os.W_OK)
    return LibrarySupply(
        site=python.user_site if is_for_user and python.user_site else python.site,
        binaries=_binaries(survey),
        toolchain=survey.toolchain,
        fetch=fetch if call.settings.add_libraries else None,
        say=call.console.say,
    )


def check_built(
    built: Package, plan: Plan, surroundings: Surroundings, note: checks.NoteLibraries | None = None
) -> list[Finding]:
    """`built.wheel` may be gone by now, but its name still says what was built."""
    assert built.wheel is not None
    request, variables = plan.inputs.request, {**plan.inputs.environ, **built.spec.variables}
    has_cuda = built.source.has_kernels and "cuda" in built.subject.needs
    facts = checks.BuildFacts(
        variables, has_cuda, built.expected, built.source.declares_cuda_extension, note
    )
    if request.makes_wheels:
        wheels = [folder / built.wheel.name for folder in request.wheel_folders]
        wheel = next(filter(Path.exists, wheels), None)
        return checks.check_wheel(wheel, surroundings, facts) if wheel else []
    name = canonical_name(built.wheel.name.partition("-")[0])
    package = surroundings.binaries.distributions.get(name)
    if package is None or not package.stamp:
        return []
    return list(checks.check_installed(package, surroundings, facts))


def check_setup_script(plan: Plan, started_ns: int, note: checks.NoteLibraries) -> list[Finding]:
    """Check the libraries that `setup.py install`, `develop` or `build_ext` has just linked."""
    subject = plan.survey.subjects[0]
    if subject.source is None or not subject.is_ours:
        return []
    named = (p for p in files_in(subject.source.folder) if SHARED_LIBRARY_NAME.search(p.name))
    files = [path for path in named if path.is_file() and path.stat().st_ctime_ns >= started_ns]
    if not files:
        return []
    facts = checks.BuildFacts(
        plan.environment(),
        subject.source.has_kernels and "cuda" in subject.needs,
        declares_cuda_extension=subject.source.declares_cuda_extension,
        note=note,
    )
    surroundings = surroundings_of(plan.survey)
    return list(checks.check_tree(subject.name, files, subject.recipe, facts, surroundings))


def surroundings_with(sites: Sequence[Path], survey: Survey) -> Surroundings:
    """Give what a job sees that has these folders on PYTHONPATH."""
    call, python = survey.call, survey.toolchain.python
    assert python is not None
    python = python._replace(path=(*sites, *python.path))
    binaries = TargetBinaries(python, find_torch(python, call.storage), call.environ)
    return surroundings_of(survey, binaries)


def for_other_site(finding: Finding) -> Finding:
    """Our usual fixes would install into the environment, and leave that folder as it is."""
    if finding.code == "library-too-old":
        # Python reads no .pth file in a folder on PYTHONPATH, so nothing could load a newer copy.
        advice = "install it into a virtual environment: there a newer library can be added"
    elif any(isinstance(step, RunCudabuild) for step in finding.fix.steps):
        advice = "build it from its source, into the same folder"
    else:
        return finding
    return finding._replace(fix=Fix.advice(advice))


def check_job_variables(
    packages: Iterable[Distribution], survey: Survey, surroundings: Surroundings
) -> Iterator[Finding]:
    """A package that loads its own parts looks for NVIDIA's wheels only beside itself."""
    torch, environ = survey.toolchain.torch, survey.call.environ
    for package in packages:
        if torch is None or torch.folder.parent.resolve() == package.site.resolve():
            continue
        if not prebuilt_parts(package, surroundings.binaries.distributions, survey.recipes):
            continue
        view = make_plan(survey).view
        needs = find_job_needs([package.name], survey.recipes, view, survey.hints.modules)
        unset = {name: value for name, value in needs.variables.items() if not environ.get(name)}
        if any(Path(value).is_relative_to(view.folder) for value in unset.values()):
            make_view(view, environ)  # or the fix would name a folder that is not there
        if unset:
            message = (
                f"{package.name} does not look for NVIDIA's libraries beside torch, in "
                f"{torch.folder.parent}: plain python may not import it without {', '.join(unset)}"
            )
            fix = _set_variables(unset).with_note("in the job too; or start it behind cudabuild")
            yield Finding("missing-library", WARNING, message, fix)


def _set_variables(variables: Mapping[str, str]) -> Fix:
    fix = Fix()
    for name, value in variables.items():
        fix = fix.then(Fix.set_variable(name, value))
    return fix


def check_imports(names: Iterable[str], plan: Plan, surroundings: Surroundings) -> list[Finding]:
    """Import what loads prebuilt parts by code of its own, which no reading of files can judge."""
    survey, present = plan.survey, surroundings.binaries.distributions
    findings: list[Finding] = []
    for package in (present[name] for name in sorted(names) if name in present):
        if prebuilt_parts(package, present, survey.recipes):
            needs = find_job_needs(present, survey.recipes, plan.view, survey.hints.modules)
            as_in_the_job = {**survey.call.environ, **needs.changes_to(survey.call.environ)}
            findings += try_import(package, plan, surroundings, as_in_the_job)
    return findings


def try_import(
    package: Distribution, plan: Plan, surroundings: Surroundings, environ: Environ
) -> Iterator[Finding]:
    survey = plan.survey

    def fix_for(output: str) -> Fix:
        cause = diagnoser_of(survey).diagnose_text(output)[0]
        needs = find_job_needs([package.name], survey.recipes, plan.view, survey.hints.modules)
        fix = _set_variables(needs.changes_to(environ))
        return fix if fix.steps and cause.code in ("unknown", "no-toolkit") else cause.fix

    return check_import(package, surroundings, environ, bool(survey.machine.gpus), fix_for)
