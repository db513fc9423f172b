"""What mends a finding, as a value. `fix_text` writes it out for the user's shell.

Fix.module("load", "gcc/12")
Fix.unset("CC").then(Fix.set_variable("CXX", "g++-11"))
Fix.again(settings={"arch": "80,90"}).with_note("name the GPUs that will run it")
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Union

# By the name in Settings. A switch is a bool; a repeatable setting is a tuple, and is added to.
SettingValue = Union[str, bool, tuple[str, ...]]


class ModuleCommand(NamedTuple):
    words: tuple[str, ...]  # after `module`


class SetVariable(NamedTuple):
    name: str
    value: str


class PrependPath(NamedTuple):
    name: str  # of a variable that is set
    folder: str


class UnsetVariables(NamedTuple):
    names: tuple[str, ...]


class Run(NamedTuple):
    argv: tuple[str, ...]


@dataclass(frozen=True)
class RunCudabuild:
    """A call of cudabuild that keeps the user's own settings."""

    is_again: bool  # the user's own call, changed; else one of `words` alone
    words: tuple[str, ...] = ()  # if `is_again`, they replace the wrapped command
    settings: tuple[tuple[str, SettingValue], ...] = ()
    without: tuple[str, ...] = ()  # the user's options to leave out: `jobs`, `root.cuda`
    variables: tuple[tuple[str, str], ...] = ()
    arguments: tuple[str, ...] = ()  # added to the wrapped command
    launcher: tuple[str, ...] = ()
    submit: bool = False


Step = Union[ModuleCommand, SetVariable, PrependPath, UnsetVariables, Run, RunCudabuild]


@dataclass(frozen=True)
class Fix:
    """Steps to paste into a shell, and a note on them. With no steps, the note is advice."""

    steps: tuple[Step, ...] = ()
    note: str = ""

    @staticmethod
    def advice(text: str) -> Fix:
        """For a fault that no command can mend."""
        return Fix((), text)

    @staticmethod
    def module(*words: str) -> Fix:
        return Fix((ModuleCommand(words),))

    @staticmethod
    def set_variable(name: str, value: str) -> Fix:
        return Fix((SetVariable(name, value),))

    @staticmethod
    def prepend_path(name: str, folder: str, environ: Mapping[str, str]) -> Fix:
        return Fix((PrependPath(name, folder) if environ.get(name) else SetVariable(name, folder),))

    @staticmethod
    def unset(*names: str) -> Fix:
        return Fix((UnsetVariables(names),) if names else ())

    @staticmethod
    def run(*argv: str) -> Fix:
        return Fix((Run(argv),))

    @staticmethod
    def cudabuild(
        *words: str,
        settings: Mapping[str, SettingValue] | None = None,
        variables: Mapping[str, str] | None = None,
        launcher: Sequence[str] = (),
    ) -> Fix:
        """`[LAUNCHER] cudabuild OPTIONS WORDS`, with the user's options and then `settings`."""
        step = RunCudabuild(
            is_again=False,
            words=words,
            settings=tuple((settings or {}).items()),
            variables=tuple((variables or {}).items()),
            launcher=tuple(launcher),
        )
        return Fix((step,))

    @staticmethod
    def again(
        *,
        settings: Mapping[str, SettingValue] | None = None,
        without: Sequence[str] = (),
        variables: Mapping[str, str] | None = None,
        command: Sequence[str] = (),
        arguments: Sequence[str] = (),
        launcher: Sequence[str] = (),
        submit: bool = False,
    ) -> Fix:
        """The user's own call of cudabuild, with these changes.

        `command` replaces the wrapped command, and `arguments` are added to it. `launcher` is
        what runs it all, such as srun with its options.
        """
        step = RunCudabuild(
            is_again=True,
            words=tuple(command),
            settings=tuple((settings or {}).items()),
            variables=tuple((variables or {}).items()),
            without=tuple(without),
            arguments=tuple(arguments),
            launcher=tuple(launcher),
            submit=submit,
        )
        return Fix((step,))

    def then(self, other: Fix) -> Fix:
        return Fix((*self.steps, *other.steps), self.note).with_note(other.note)

    def with_note(self, note: str) -> Fix:
        return replace(self, note="; ".join(filter(None, (self.note, note))))

    def with_settings(self, settings: Mapping[str, SettingValue]) -> Fix:
        """Give each call of cudabuild in it these settings too."""
        steps = [
            replace(step, settings=(*step.settings, *settings.items()))
            if isinstance(step, RunCudabuild)
            else step
            for step in self.steps
        ]
        return replace(self, steps=tuple(steps))

    @property
    def is_advice(self) -> bool:
        return not self.steps

    @property
    def module_commands(self) -> list[ModuleCommand]:
        return [step for step in self.steps if isinstance(step, ModuleCommand)]

    @property
    def unloaded_modules(self) -> list[str]:
        return [step.words[1] for step in self.module_commands if step.words[0] != "load"]
