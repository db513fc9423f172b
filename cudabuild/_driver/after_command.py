"""The stages after the user's command has succeeded: see to it that what it made will import."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from .._compile.rebuilds import keeping_in_step
from .._core.finding import ERROR, WARNING, Finding, apply_ignores, errors
from .._core.fix import Fix
from .._core.requirements import canonical_name
from .._diagnose.verify import package as checks
from .._diagnose.verify.surroundings import Surroundings
from .._frontends.request import Activity
from .._host.binaries import uses_torch
from .._host.installed import Distribution
from .._package.job_needs import find_job_needs
from .._package.met_package import PackageBlocked
from . import verification
from .build import Build
from .outcome import Done, Failed, Outcome, Reason, Replan


def notice_new_torch(build: Build) -> Outcome:
    torch = build.installed_now().get("torch") if build.call.request.installs else None
    if torch is None or torch == build.torch_planned_for:
        return Done()
    build.torch_planned_for = torch
    return Replan(Reason.TORCH_REPLACED)


def supply_libraries(build: Build) -> Outcome:
    if build.call.request.installs and build.survey.toolchain.python and build.supply is None:
        build.supply = verification.library_supply(build.survey)
        if build.call.settings.add_libraries:
            concerned = _concerned(build, build.supply.binaries.distributions)
            build.supply.serve(concerned, build.survey.recipes)
    return Done()


def find_stale_packages(build: Build) -> Outcome:
    """Find those that were asked for and do not fit the installed torch."""
    if build.supply is None or build.rebuilds is not None:
        return Done()
    build.rebuilds = {}
    surroundings = verification.surroundings_of(build.survey, build.supply.binaries)
    present = surroundings.binaries.distributions
    for name in build.downloaded & present.keys():
        if errors(verification.check_built(build.built[name], build.plan, surroundings)):
            build.must_compile.add(name)
    for name in sorted(_asked_for(build, present)):
        is_bad_download = name in build.downloaded and name in build.must_compile
        if _is_wheel_just_taken(build, present[name]):
            continue
        is_unfit = is_bad_download or checks.is_for_other_torch(present[name], surroundings)
        if is_unfit or _has_other_debug_info(build, present[name]):
            source = surroundings.reinstaller.source_words(present[name])
            facts, libraries = build.plan.command_facts, surroundings.binaries.libraries_of
            is_extension = is_unfit or bool(present[name].stamp.get("torch"))
            is_extension = is_extension or any(map(uses_torch, libraries(present[name])))
            frontend = build.call.frontend
            if step := frontend.rebuild_command(present[name], source, facts, is_extension):
                build.rebuilds[name] = step
                variables = present[name].stamp.get("variables", {})
                build.call = build.call._replace(environ={**variables, **build.call.environ})
    return Replan(Reason.STALE_PACKAGES) if build.rebuilds else Done()


def _has_other_debug_info(build: Build, package: Distribution) -> bool:
    """Only for what the command names: debugging a package must not rebuild all that it needs."""
    request, stamp = build.call.request, package.stamp
    if package.name in build.built or stamp.get("debug_info", "") == build.plan.shim.debug_info:
        return False
    is_named = package.name in [item.name for item in request.wanted] or any(
        package.source_folder == item.folder.resolve() for item in request.wanted if item.folder
    )
    is_of_project = bool(request.project_folder and package.source_folder)
    return (is_named or is_of_project) and bool(stamp or _is_own_gpu_build(build, package))


def _is_own_gpu_build(build: Build, package: Distribution) -> bool:
    """For one with no stamp: a plain installer built it, or it has CUDA and no torch."""
    assert build.supply is not None
    libraries = build.supply.binaries.libraries_of(package) if package.is_built_locally else ()
    return any(library.gpu_code() for library in libraries)


def _is_wheel_just_taken(build: Build, package: Distribution) -> bool:
    """Asking for it by name again would only install the same wheel."""
    is_ready_made = not package.stamp and package.name not in build.built
    return (
        is_ready_made and _is_fresh(build, package) and bool(build.call.request.named(package.name))
    )


def _is_fresh(build: Build, package: Distribution) -> bool:
    return package.info.stat().st_ctime_ns >= build.command_started_ns


def rebuild_stale_packages(build: Build) -> Outcome:
    session = build.session
    for name, step in (build.rebuilds or {}).items():
        package, asked = build.installed_now().get(name), build.plan.shim.debug_info
        cause = "it does not fit the installed torch"
        if package and _has_other_debug_info(build, package):
            had = package.stamp.get("debug_info")
            cause = f"it was built with --{had}" if had else f"it was built without --{asked}"
        build.call.console.say(f"rebuilding {name}: {cause}")
        session.use(build.plan, must_compile=build.must_compile)
        build.log_start = session.record.size
        call, trees = build.call, filter(None, [package and package.source_folder])
        with keeping_in_step(
            step.argv,
            call.cwd,
            trees,
            session.environment(),
            build.plan.shim,
            call.console,
            build.passed_over,
        ) as env:
            status = session.run_step(step, env)
        build.note_wheels()
        if isinstance(session.hook.failure, PackageBlocked):
            return Failed(findings=session.hook.failure.findings)
        if session.hook.failure:
            raise session.hook.failure
        if status:
            return Failed(status)
    return Done()


class _Scope(NamedTuple):
    """The installed packages that a command has to answer for."""

    new: set[str]
    asked_for: set[str]
    concerned: set[str]  # those too that a new torch or library may have broken


def verify(build: Build) -> Outcome:
    survey, settings = build.survey, build.call.settings
    python = survey.toolchain.python
    found: list[Finding] = []
    if build.call.request.activity is Activity.SETUP_SCRIPT and settings.verify:
        found += verification.check_setup_script(
            build.plan, build.command_started_ns, build.note_verified
        )
    elif python and (sites := build.call.frontend.other_sites(python)):
        found += _verify_other_sites(build, sites)
    elif build.supply or build.built:
        found += _verify_environment(build)
    return Done(apply_ignores(found, settings.ignore))


def _verify_environment(build: Build) -> list[Finding]:
    call, supply = build.call, build.supply
    unchanged = supply.binaries if supply and not build.rebuilds else None
    surroundings = verification.surroundings_of(build.survey, unchanged)
    if supply is None:
        return _check_packages(build, surroundings, _Scope(set(), set(), set()))
    present, ours = surroundings.binaries.distributions, _ours(build)
    scope = _Scope(_new(build, present), _asked_for(build, present), _concerned(build, present))
    found = _check_packages(build, surroundings, scope)
    _note_job_lines(build, scope.new | ours)
    if call.settings.verify and not errors(found) and call.request.with_dependencies:
        found += verification.check_imports(ours, build.plan, surroundings)
    return [supply.with_own_advice(finding) for finding in found]


def _verify_other_sites(build: Build, sites: Sequence[Path]) -> list[Finding]:
    """Check what has just gone into folders that Python does not own, as by --target."""
    surroundings = verification.surroundings_with(sites, build.survey)
    there = [one for one in surroundings.binaries.distributions.values() if one.site in sites]
    new = {package.name for package in there if _is_fresh(build, package)}
    _note_job_lines(build, new | _ours(build))
    found = _check_packages(build, surroundings, _Scope(new, new, new))
    return list(map(verification.for_other_site, found))


def _note_job_lines(build: Build, names: set[str]) -> None:
    survey = build.survey
    needs = find_job_needs(names, survey.recipes, build.plan.view, survey.hints.modules)
    build.job_lines = needs.script_lines()
    if _ours(build):
        build.job_lines += build.call.frontend.lines_for_job


def _ours(build: Build) -> set[str]:
    return {name for name, package in build.built.items() if package.subject.is_ours}


def _check_packages(build: Build, surroundings: Surroundings, scope: _Scope) -> list[Finding]:
    present, ours = surroundings.binaries.distributions, _ours(build)
    stale = _check_staleness(surroundings, scope)
    found = list(dict.fromkeys(stale.values()))
    if not build.call.settings.verify:
        return found
    for name in sorted(ours - stale.keys()):
        of_package = verification.check_built(
            build.built[name], build.plan, surroundings, build.note_verified
        )
        found += of_package if name in build.downloaded else map(_for_fresh_build, of_package)
    for name in sorted(scope.asked_for - ours):
        found += checks.check_prebuilt_parts(present[name], surroundings)
        found += checks.check_nvidia_libraries(present[name], surroundings)
    return found


def _for_fresh_build(finding: Finding) -> Finding:
    """Building again is no fix for what has just been built against this torch."""
    if finding.code != "built-for-other-torch":
        return finding
    return finding._replace(fix=Fix.advice("take a release whose source supports this torch"))


def _check_staleness(surroundings: Surroundings, scope: _Scope) -> dict[str, Finding]:
    """Give a finding for each package that is still for another torch."""
    present, torch = surroundings.binaries.distributions, surroundings.binaries.torch
    asked, concerned = scope.asked_for, sorted(scope.concerned)
    stale = [name for name in concerned if checks.is_for_other_torch(present[name], surroundings)]
    found = {}
    for name in filter(asked.__contains__, stale):
        message = (
            f"{name} is installed, but was built for another torch than "
            f"{torch and torch.version}: it will not import"
        )
        fix = Fix.advice(f"install {name} from its source, or take a wheel for this torch")
        found[name] = Finding("built-for-other-torch", ERROR, message, fix)
    if others := [name for name in stale if name not in asked]:
        cause = "these were built for another torch than the one installed"
        if "torch" in scope.new:
            cause = "torch was replaced, and these were built for the one before"
        message = f"{cause}: {', '.join(others)}"
        fix = surroundings.reinstaller.fix([present[name] for name in others])
        found |= dict.fromkeys(others, Finding("built-for-other-torch", WARNING, message, fix))
    return found


def _new(build: Build, present: Mapping[str, Distribution]) -> set[str]:
    return {name for name, now in present.items() if build.installed_before.get(name) != now}


def _concerned(build: Build, present: Mapping[str, Distribution]) -> set[str]:
    """A change to torch or to one of NVIDIA's wheels concerns every package."""
    kinds = build.survey.toolchain.kinds.values()
    shared = {"torch", *(wheel for kind in kinds for wheel in kind.wheels)}
    return set(present) if _new(build, present) & shared else _asked_for(build, present)


def _asked_for(build: Build, present: Mapping[str, Distribution]) -> set[str]:
    """Give the installed packages that the command asked for, with all that those depend on."""
    if build.asked_for is None:
        named = [*(subject.name for subject in build.survey.subjects), *build.built]
        build.asked_for = {*named, *_new(build, present), *_requested(build, present)}
    return build.asked_for & present.keys()


def _requested(build: Build, present: Mapping[str, Distribution]) -> Iterator[str]:
    request, python = build.call.request, build.survey.toolchain.python
    if request.project_folder or python is None:
        yield from present
        return
    extras = build.plan.command_facts.extras
    pending = [
        (item.name, frozenset(item.extras or filter(None, [extras.get(item.name)])))
        for item in request.wanted
    ]
    pending += [(name, frozenset()) for name in build.built]
    for name, wanted_extras in pending:
        yield name
        # Nothing that torch needs was built against it.
        if name in present and name != "torch" and request.with_dependencies:
            for requirement in present[name].requirements(python.markers, wanted_extras):
                entry = canonical_name(requirement.name), frozenset(requirement.extras)
                if entry not in pending:
                    pending.append(entry)
