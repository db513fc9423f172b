"""Write a fix as a line for the user's shell, around the user's own call of cudabuild."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import takewhile
from typing import NamedTuple

from .fix import (
    Fix,
    ModuleCommand,
    PrependPath,
    Run,
    RunCudabuild,
    SettingValue,
    SetVariable,
    Step,
    UnsetVariables,
)
from .locks import Locks, lock_on
from .shells import Shell

_UNKNOWN_COMMAND = "..."
_NO_OTHER_COMMAND = "the same command would fail again; `cudabuild doctor --probe` tests the tools"


@dataclass(frozen=True)
class Invocation:
    """How the user called cudabuild: `PROGRAM SETTINGS SUBCOMMAND VARIABLES COMMAND`."""

    shell: Shell = Shell.SH
    program: tuple[str, ...] = ("cudabuild",)
    settings: Mapping[str, SettingValue] = field(default_factory=dict)
    subcommand: tuple[str, ...] = ()  # such as `doctor --probe apex`; may be empty for `run`
    variables: Mapping[str, str] = field(default_factory=dict)
    command: tuple[str, ...] = ()  # the wrapped one
    locks: Locks = field(default_factory=dict)

    @property
    def is_known(self) -> bool:
        """False when a log is explained: nothing says which command wrote it."""
        return bool(self.subcommand or self.command)


class FixText(NamedTuple):
    command: str  # empty for advice
    note: str

    def __str__(self) -> str:
        return "  # ".join(filter(None, self))


def render(fix: Fix, invocation: Invocation) -> FixText:
    for key in _settings_changed(fix):
        if lock := lock_on(key, invocation.locks):
            return FixText("", f"ask your site's admins: it takes a change of {key} ({lock.name})")
    steps, changed = _reach_own_call(fix.steps, invocation)
    lines = [_line(step, changed) for step in steps]
    # fish's `set -e` fails for a variable that is not set, and a later `set` keeps that status.
    is_fish = invocation.shell is Shell.FISH
    apart = len(list(takewhile(_changes_variables, steps))) if is_fish else 0
    text = "; ".join(filter(None, [*lines[:apart], " && ".join(lines[apart:])]))
    if invocation.is_known and text == _line(RunCudabuild(is_again=True), invocation):
        return FixText("", _NO_OTHER_COMMAND)
    return FixText(text, fix.note)


def _settings_changed(fix: Fix) -> Iterator[str]:
    for step in fix.steps:
        for name, value in step.settings if isinstance(step, RunCudabuild) else ():
            yield name
            yield from (f"{name}.{item.partition('=')[0]}" for item in _items(value))


def _changes_variables(step: Step) -> bool:
    return isinstance(step, (SetVariable, PrependPath, UnsetVariables))


def _reach_own_call(
    steps: tuple[Step, ...], invocation: Invocation
) -> tuple[tuple[Step, ...], Invocation]:
    """The shell cannot change what `cudabuild --module NAME A=1 ...` sets: change that call."""
    variables = dict(invocation.variables)
    modules = list(_items(invocation.settings.get("module", ())))
    kept: list[Step] = []
    for step in steps:
        if isinstance(step, SetVariable) and step.name in variables:
            variables[step.name] = step.value
        elif isinstance(step, PrependPath) and step.name in variables:
            variables[step.name] = f"{step.folder}:{variables[step.name]}"
        elif isinstance(step, ModuleCommand) and "module" in invocation.settings:
            kept += _change_module_list(step, modules)
        else:
            kept.append(step)
        for name in step.names if isinstance(step, UnsetVariables) else ():
            variables.pop(name, None)
    settings = dict(invocation.settings)
    if "module" in settings:
        settings["module"] = tuple(modules)
    changed = replace(invocation, settings=settings, variables=variables)
    if changed != invocation and not any(isinstance(step, RunCudabuild) for step in kept):
        kept.append(RunCudabuild(is_again=True))
    return tuple(kept), changed


def _change_module_list(step: ModuleCommand, modules: list[str]) -> list[Step]:
    """Apply a module command to the list of `--module`. Gives what is left for the shell."""
    verb, *names = step.words
    if verb == "load":
        modules += names
        return []
    for place, listed in enumerate(modules):
        if f"{names[0]}/".startswith(f"{listed}/"):
            modules[place : place + 1] = names[1:]
            return []
    return [step]


def _line(step: Step, invocation: Invocation) -> str:
    shell = invocation.shell
    if isinstance(step, ModuleCommand):
        return shell.join(["module", *step.words])
    if isinstance(step, SetVariable):
        return shell.set_variable(step.name, step.value)
    if isinstance(step, PrependPath):
        return shell.prepend_path(step.name, step.folder)
    if isinstance(step, UnsetVariables):
        return shell.unset_variables(step.names)
    if isinstance(step, Run):
        return shell.join(step.argv)
    return shell.join(_cudabuild_words(step, invocation))


def _cudabuild_words(step: RunCudabuild, invocation: Invocation) -> list[str]:
    own = _leave_out(step.without, invocation.settings)
    start = [*invocation.program, *_options(own, dict(step.settings))]
    variables = {**invocation.variables, **dict(step.variables)}
    assignments = [f"{name}={value}" for name, value in variables.items()]
    if not step.is_again:
        own_command = step.words[:1] in (("doctor",), ("verify",), ("cache",), ("env",))
        if own_command and assignments:
            return [*step.launcher, "env", *assignments, *start, *step.words]
        return [*step.launcher, *start, *assignments, *step.words]
    subcommand, command = invocation.subcommand, step.words or invocation.command
    if not invocation.is_known:
        command = command or (_UNKNOWN_COMMAND,)
    if not command:
        prefix = ["env", *assignments] if assignments else []
        return [*step.launcher, *prefix, *start, *subcommand]
    if step.submit and "submit" not in subcommand:
        subcommand = ("submit", *(word for word in subcommand if word != "run"))
    return [*step.launcher, *start, *subcommand, *assignments, *command, *step.arguments]


def _leave_out(keys: tuple[str, ...], own: Mapping[str, SettingValue]) -> dict[str, SettingValue]:
    kept = {name: value for name, value in own.items() if name not in keys}
    for name, value in kept.items():
        if isinstance(value, tuple):
            kept[name] = tuple(v for v in value if f"{name}.{v.partition('=')[0]}" not in keys)
    return kept


def _options(own: Mapping[str, SettingValue], more: Mapping[str, SettingValue]) -> list[str]:
    settings = dict(own)
    for name, value in more.items():
        if isinstance(value, tuple):
            keys = {item.partition("=")[0] for item in value}
            before = _items(own.get(name, ()))
            value = (*(item for item in before if item.partition("=")[0] not in keys), *value)
        settings[name] = value
    words = []
    for name, value in settings.items():
        flag = name.replace("_", "-")
        if isinstance(value, bool):
            words.append(f"--{flag}" if value else f"--no-{flag}")
        for item in _items(value):
            words += [f"--{flag}={item}"] if item.startswith("-") else [f"--{flag}", item]
    return words


def _items(value: SettingValue) -> tuple[str, ...]:
    if isinstance(value, bool):
        return ()
    return (value,) if isinstance(value, str) else value
