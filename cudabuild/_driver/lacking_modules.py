"""With --auto-modules: load what a command turns out to lack, and run it again."""

from __future__ import annotations

from .._core.fix import Fix, ModuleCommand
from .._core.process import which
from .._frontends.request import Activity, NativeTool
from . import command
from .build import Build
from .outcome import Failed, Outcome, Reason, Replan
from .survey import Call, announce_modules, survey, with_modules

_LACKS = ("missing-header", "missing-library", "missing-system-package", "tool-missing")


def run_command(build: Build) -> Outcome:
    """The stage that runs the user's command, with a second chance."""
    outcome = command.run_command(build)
    # A status above 128, or below 0, is a signal's: somebody wants it to stop.
    has_failed = isinstance(outcome, Failed) and not outcome.findings and 0 < outcome.status <= 128
    if has_failed and build.call.settings.auto_modules and _may_run_again(build):
        commands = _modules_it_lacked(build)
        if commands and (changed := with_modules(build.call, commands)):
            announce_modules(build.call, commands)
            build.call.console.say("running the command again")
            build.call = changed
            return Replan(Reason.MODULES_LOADED)
    return outcome


def load_for_program(call: Call) -> tuple[Call, Fix | None]:
    """For a build tool that is not there: load its module, or give the fix that does."""
    program = call.frontend.argv[0]
    if call.request.activity is not Activity.NATIVE:
        return call, None
    name = "mpi" if program.startswith("mpi") else program
    load = survey(call).fixes.advisor.propose(name, None)
    changed = load and with_modules(call, load.module_commands)
    if not (load and changed and which(program, changed.environ)):
        return call, None
    if not call.settings.auto_modules:
        return call, load
    announce_modules(call, load.module_commands)
    return changed, None


def _may_run_again(build: Build) -> bool:
    """A build tool goes on where it stopped. A script may have done what must not be done twice."""
    request = build.call.request
    is_build_tool = request.activity is Activity.NATIVE or request.builds_for_python
    return is_build_tool and request.tool is not NativeTool.SHELL_SCRIPT


def _modules_it_lacked(build: Build) -> list[ModuleCommand]:
    """Only loads: one failure is too little reason to swap what the user has chosen."""
    from .failure import find_cause  # late: few builds fail

    cause = find_cause(build)
    is_lack = cause is not None and cause.code in _LACKS and not cause.fix.unloaded_modules
    return cause.fix.module_commands if cause and is_lack else []
