"""`cudabuild restore FILE`. Each install is a cudabuild of its own, with its own variables."""

from __future__ import annotations

import shlex
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path

from .._core import supervise
from .._core.own_files import cudabuild_command
from .._core.process import Environ
from .._driver import restoring
from .._driver.restoring import Install
from .._driver.survey import Call
from .._frontends.frozen_install import plain_install
from .._package.frozen import read_frozen
from .._toolchain.cuda.fetch import will_fetch_toolkit
from .parser import Parsed


def main(call: Call, parsed: Parsed) -> int:
    file, console = call.operands[0], call.console
    extensions = read_frozen(Path("/dev/stdin" if file == "-" else file))
    call = call._replace(operands=())
    if not extensions:
        console.say(f"{file} names no extension", urgent=True)
        return 0
    installs = restoring.plan_installs(extensions, call)
    obstacles = [obstacle for install in installs for obstacle in install.obstacles]
    if parsed.has("dry_run"):
        print(console.masker.text("\n".join(_plan_lines(installs))), flush=True)
        for survey in (install.nearest.survey for install in installs if install.command):
            console.report(survey.findings)
    for obstacle in obstacles:
        console.say(f"error: {obstacle.cause}\n  fix: {obstacle.fix}", urgent=True)
    if obstacles or parsed.has("dry_run"):
        return 1 if obstacles else 0
    if command := restoring.torch_command(installs):
        console.say(f"first installing {command[-1]}: this environment has no torch")
        if status := _run(call, [], command, installs[-1].nearest.survey.call.environ):
            return status
        installs = restoring.plan_installs(extensions, call)
    return _restore(call, installs)


def _restore(call: Call, installs: Sequence[Install]) -> int:
    console = call.console
    differences = _differences(installs)
    for line in differences:
        console.say(f"differs: {line}", urgent=True)
    if loaded := _modules(installs):
        console.say(f"for these builds only: module load {' '.join(loaded)}")
    for install in installs:
        name = f"{install.extension.name} {install.extension.version}"
        if not install.command:
            console.say(f"{name} is there already")
            continue
        console.say(f"restoring {name}: {_shown(install)}")
        if status := _run(call, install.options, install.command, install.environ):
            console.say(f"{name} is not restored; a second run goes on from there", urgent=True)
            return status
        for line in restoring.compare_result(install):
            console.say(f"differs: {line}", urgent=True)
            differences.append(line)
    if missing := restoring.missing_requirements(installs):
        command = [*plain_install(installs[0].python, call.environ), *missing]
        console.say(f"they also need ordinary packages: {shlex.join(command)}", urgent=True)
    names = ", ".join(install.extension.name for install in installs)
    how = "with the differences above" if differences else "as frozen"
    extensions = (install.extension for install in installs)
    if unpinned := [one.name for one in extensions if restoring.is_from_folder(one)]:
        how += f"; but a folder is built as it is now, with any edits: {', '.join(unpinned)}"
    console.say(f"restored {names}, {how}")
    return 0


def _run(call: Call, options: Sequence[str], command: Sequence[str], environ: Environ) -> int:
    told = call.for_nested
    voice = ["--verbose"] * told.verbose + ["--quiet"] * told.quiet
    # The user's own modules are loaded in `environ`, and their options come last and win.
    argv = [*cudabuild_command(), *options, *call.own_options, *voice, "run", "--", *command]
    with supervise.stopping_signals():
        return supervise.run(
            argv, environ, lambda *_: None, threading.Event(), True, 0, None, call.console.forward
        )


def _differences(installs: Sequence[Install]) -> list[str]:
    lines = [line for one in installs for line in (*one.nearest.differences, *one.differences)]
    return list(dict.fromkeys(lines))


def _modules(installs: Sequence[Install]) -> list[str]:
    return list(dict.fromkeys(name for install in installs for name in install.nearest.loaded))


def _shown(install: Install) -> str:
    variables = [f"{name}={shlex.quote(value)}" for name, value in install.variables.items()]
    options = [*install.options, *install.nearest.survey.call.own_options]
    return " ".join([*variables, shlex.join(["cudabuild", *options, *install.command])])


def _plan_lines(installs: Sequence[Install]) -> Iterator[str]:
    yield f"into       {installs[0].python.executable}"
    yield from (f"differs    {line}" for line in _differences(installs))
    if command := restoring.torch_command(installs):
        yield f"torch, since there is none:\n  {shlex.join(['cudabuild', *command])}"
    for install in installs:
        name = f"{install.extension.name} {install.extension.version}"
        if not install.command:
            yield f"{name} is there already"
            continue
        yield f"{name}, from a cache, or by running its source's build with what that requires:"
        if will_fetch_toolkit(
            install.nearest.survey.toolchain, install.nearest.survey.call.settings
        ):
            yield "  # there is no toolkit, so this gets NVIDIA's compiler wheels"
        if install.nearest.loaded:
            yield f"  module load {' '.join(install.nearest.loaded)}"
        yield f"  {_shown(install)}"
