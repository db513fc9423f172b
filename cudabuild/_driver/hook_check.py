"""The stage that stops where an installer has built an extension and never called the hook."""

from __future__ import annotations

from .._core.finding import ERROR, WARNING, Finding, apply_ignores, errors
from .._core.fix import Fix
from .._frontends.direct_call import rebuild_directly
from .._frontends.request import ALL_PACKAGES, Activity
from .build import Build
from .outcome import Done, Failed, Outcome


def require_hook(build: Build) -> Outcome:
    call, python = build.call, build.survey.toolchain.python
    if call.request.activity is not Activity.PACKAGES or python is None:
        return Done()
    names = _built_without_hook(build)
    if not names:
        return Done()
    cause = f"{', '.join(names)} was built, and the installer never called cudabuild's hook"
    fix = Fix.again(command=rebuild_directly(call.frontend.argv, python.executable))
    fix = fix.with_note("the hook is on PYTHONPATH, which a wrapper or `python -I` may drop")
    finding = Finding("hook-not-called", ERROR, f"{cause}: it may be for another torch", fix)
    if ALL_PACKAGES in call.request.unisolated:  # then it has seen the installed torch
        message = f"{cause}: it got no recipe, and is not verified"
        finding = finding._replace(severity=WARNING, message=message)
    found = apply_ignores([finding], call.settings.ignore)
    return Failed(findings=found) if errors(found) else Done(found)


def _built_without_hook(build: Build) -> list[str]:
    hook, tally = build.session.hook, build.session.compiles.tally
    if build.built or hook.met or hook.ordinary:
        return []
    subjects = [subject for subject in build.survey.subjects if subject.uses_torch]
    if tally.torch_units or (subjects and tally.nvcc_calls):
        return [subject.name for subject in subjects] or ["an extension"]
    # A wrapper that drops all our variables leaves only what it has installed.
    present = build.installed_now() if subjects else {}
    return [
        subject.name
        for subject in subjects
        if subject.source
        and (package := present.get(subject.name))
        and package.info.stat().st_ctime_ns >= build.command_started_ns
        and not package.stamp
    ]
