"""The stage that runs the user's command."""

from __future__ import annotations

from .._compile.rebuilds import keeping_in_step
from .._core.fix import Fix
from .._core.fix_text import render
from .._frontends.protocol import Action
from .._frontends.request import Activity
from .._package.absent_gpu import absent_gpu_variables
from .._package.build_environment import BuildEnvironment, forced_rebuild
from .._package.met_package import PackageBlocked
from .._package.spec import make_spec
from .._package.subjects import Subject
from .._toolchain.cuda.fetch import will_fetch_toolkit
from . import report
from .build import Build
from .outcome import Done, Failed, Outcome, Reason, Replan


def run_command(build: Build) -> Outcome:
    if build.command_has_run:
        return Done()
    session = build.session
    session.use(build.plan, must_compile=build.must_compile)
    _announce(build)
    build.torch_planned_for = build.installed_now().get("torch")
    build.command_started_ns = session.hook.folder.stat().st_ctime_ns
    call, status = build.call, 0
    is_asked = build.plan.shim.debug_info or build.plan.shim.compile_commands
    subjects = [*build.survey.subjects, *(_other_gpu_trees(build) if is_asked else ())]
    trees = [subject.source.folder for subject in subjects if subject.source]
    argv, env = call.frontend.argv, _environment(build)
    shim = build.plan.shim if any(subject.may_be_for_gpu for subject in subjects) else None
    with keeping_in_step(argv, call.cwd, trees, env, shim, call.console, build.passed_over) as env:
        for step in build.plan.steps_for(Action.BUILD):
            status = session.run_step(step, env)
            build.log_start = session.log_start
            if status:
                break
    build.note_wheels()
    if isinstance(session.hook.failure, PackageBlocked):
        return _after_blocked_package(build, session.hook.failure)
    if session.hook.failure:
        raise session.hook.failure
    if status:
        return Replan(Reason.DOWNLOAD_FAILED) if _distrust_downloads(build) else Failed(status)
    build.command_has_run = True
    return Done()


def _other_gpu_trees(build: Build) -> list[Subject]:
    """Give the named trees that have CUDA and no torch: the survey leaves them to the installer."""
    request, known = build.call.request, [subject.source for subject in build.survey.subjects]
    named = {*(item.folder for item in request.wanted), request.project_folder}
    folders = named - {source.folder for source in known if source}
    subjects = map(build.survey.finder.of_tree, sorted(filter(None, folders)))
    return [subject for subject in subjects if subject.may_be_for_gpu]


def _announce(build: Build) -> None:
    plan, console = build.plan, build.call.console
    for line in (report.headline(plan), *plan.notes):
        console.say(line)
    if console.verbose:
        console.say("\n".join(report.dry_run_lines(plan)))
    if build.survey.on_login_node and build.survey.subjects.who_needs("cuda"):
        submit = render(Fix.again(submit=True), console.invocation)
        limit = f"{plan.jobs.slots} niced compiles"
        console.say(f"this is a login node: {limit}. For a long build: {submit}")


def _environment(build: Build) -> dict[str, str]:
    call = build.call
    if call.request.activity is Activity.ENVIRONMENT:
        return build.plan.nested_environment(call.environ, str(build.session.folder))
    env = build.session.environment()
    if call.request.activity is Activity.SETUP_SCRIPT:
        env |= _for_setup_script(build, env)
        scratch = build.session.hook.folder
        env |= absent_gpu_variables(build.survey.subjects[0], build.plan.inputs, env, scratch)
    return env


def _for_setup_script(build: Build, env: dict[str, str]) -> dict[str, str]:
    """Give it the build requirements that an installer would have."""
    subject, folder = build.survey.subjects[0], build.session.hook.folder
    if not (subject.uses_torch and subject.source):
        return {}
    call, installer = build.call, build.survey.installer
    spec, overlay = make_spec(subject, "", build.plan.inputs, False), folder / "requirements"
    environment = BuildEnvironment(spec, subject.source, installer, call.request, env, overlay)
    environment.fill()
    for note in environment.notes:
        build.call.console.say(note)
    variables = environment.variables() if any(overlay.iterdir()) else {}
    return variables | forced_rebuild(folder, call.environ)


def _after_blocked_package(build: Build, blocked: PackageBlocked) -> Outcome:
    """A package that was met on the way may need a toolkit or a module that we can get."""
    subject, settings = blocked.subject, build.call.settings
    is_new = subject.name not in [known.name for known in build.discovered]
    fetches = "cuda" in subject.needs and will_fetch_toolkit(build.survey.toolchain, settings)
    if not (is_new and (fetches or settings.auto_modules)):
        return Failed(findings=blocked.findings)
    build.discovered.append(subject)
    return Replan(Reason.PACKAGE_DISCOVERED)


def _distrust_downloads(build: Build) -> bool:
    hook = build.session.hook
    names = [p.subject.name for p in hook.met.values() if not p.wheel and hook.was_downloaded(p)]
    for name in names:
        build.call.console.say(f"{name} did not get its prebuilt wheel; compiling it")
    build.must_compile.update(names)
    return bool(names)
