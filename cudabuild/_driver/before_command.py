"""The stages that prepare the way for the user's command."""

from __future__ import annotations

from .._checks.libraries import check_module_before_wheels
from .._checks.torch import check_torch_to_come
from .._core.finding import apply_ignores, errors
from .._frontends.protocol import Action
from .._package.subjects import Subjects
from .._toolchain.cuda import fetch
from .build import Build
from .outcome import Done, Failed, Outcome, Reason, Replan


def stop_on_findings(build: Build) -> Outcome:
    if build.command_has_run:
        return Done()
    if errors(build.survey.findings):
        return Failed(findings=build.survey.findings)
    build.call.console.report(build.survey.findings)
    return Done()


def make_environment(build: Build) -> Outcome:
    for step in build.plan.steps_for(Action.ENVIRONMENT):
        build.done.add(Action.ENVIRONMENT)
        status = build.session.run_step(step, build.call.environ)
        return Failed(status) if status else Replan(Reason.ENVIRONMENT_MADE)
    return Done()


def install_torch(build: Build) -> Outcome:
    """Install torch before any extension is built. The installer resolves; we read its answer.

    If the request does not resolve, nothing is done: the command itself then says why.
    """
    if build.command_has_run or not build.plan.steps_for(Action.TORCH):
        return Done()
    build.done.add(Action.TORCH)
    session, survey, call = build.session, build.survey, build.call
    session.use(build.plan, resolving=True)
    resolution = call.frontend.resolve_torch(build.plan.command_facts, session)
    if session.hook.failure:
        raise session.hook.failure
    session.expect_those_met()
    if resolution is None:
        return Replan(Reason.TORCH_SETTLED)
    subjects = Subjects([*survey.subjects, *(met.subject for met in session.hook.met.values())])
    named = call.request.named("torch")
    found = check_torch_to_come(resolution, named, subjects, survey.toolchain, survey.fixes)
    findings = apply_ignores(found, call.settings.ignore)
    if errors(findings):
        return Failed(findings=findings)
    call.console.report(findings)
    version = resolution.version or "as the lock file has it"
    call.console.say(f"first installing torch {version}, which the request resolves to")
    status = session.run(resolution.install, cwd=resolution.cwd)
    return Failed(status) if status else Replan(Reason.TORCH_SETTLED)


def fetch_toolkit(build: Build) -> Outcome:
    steps, torch = build.plan.steps_for(Action.TOOLKIT), build.survey.toolchain.torch
    folder = fetch.fetched_toolkit_folder(torch, build.call.storage.state)
    if not (steps and torch and folder):
        return Done()
    from .._frontends.native import NativeCommand

    build.done.add(Action.TOOLKIT)
    found = list(check_module_before_wheels(torch.cuda, build.survey.fixes))
    build.call.console.report(found)
    frontend = build.call.frontend
    if found and isinstance(frontend, NativeCommand) and frontend.loads_a_cuda_module:
        return Done()
    build.call.console.say(steps[0].text)
    installer, environ = build.survey.installer, build.call.environ
    fetch.fetch_toolkit(
        folder, torch.cuda, lambda into, wheels: installer.install_into(into, [wheels], environ)
    )
    return Replan(Reason.TOOLKIT_FETCHED)
