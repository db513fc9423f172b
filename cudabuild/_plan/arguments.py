"""The changes that we make to the user's command line, each with a note that says so."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from .._model import Toolchain
from .._survey.command import Command, Kind
from .._survey.request import split_options
from .._survey.situation import Situation
from .._survey.subjects import Subject, recipe_for_wanted
from .._textfile import peek
from .variables import fill, prefix_of
from .view import View

_DROPPED_BY_PIP = ("--global-option", "--build-option", "--install-option")
_PARALLEL = re.compile(r"(?:-j|--parallel)[= ]?(\d*)")


def translate_dropped_options(command: Command) -> tuple[Command, dict[str, str], list[str]]:
    """Gives the command, the variables that stand for some options, and notes."""
    if command.kind not in (Kind.PIP, Kind.UV_PIP):
        return command, {}, []
    kept: list[str] = []
    values: list[str] = []
    for name, value, words in split_options(command.arguments):
        if name in _DROPPED_BY_PIP:
            values.append(value)
        else:
            kept += words
    if not values:
        return command, {}, []
    text = " ".join(values)
    counts = [count for count in _PARALLEL.findall(text) if count]
    variables = {"MAX_JOBS": counts[-1]} if counts else {}
    rest = " ".join(_PARALLEL.sub("", text).split())
    added = [f"--config-settings=--build-option={rest}"] if rest not in ("", "build_ext") else []
    result = " ".join([*(f"{name}={value}" for name, value in variables.items()), *added])
    note = (
        f"pip dropped --global-option; `{text}` becomes {result or 'nothing, as it is the default'}"
    )
    return command._replace(argv=(*command.head, *added, *kept)), variables, [note]


def with_usable_extras(situation: Situation, notes: list[str]) -> list[str]:
    """The command's arguments, with the extra that a bare name needs."""
    command = situation.command
    arguments = list(command.arguments)
    for item in situation.request.wanted:
        recipe = recipe_for_wanted(item, situation.recipes)
        if not (recipe and recipe.extra) or item.extras or item.location or item.hashes:
            continue
        usable = re.sub(r"^[\w.-]+", rf"\g<0>[{recipe.extra}]", item.text)
        notes.append(f"installing {usable}: {item.name} alone is an empty package")
        if item.text in arguments:
            arguments[arguments.index(item.text)] = usable
        elif command.verb != "sync":
            arguments.append(usable)
    return arguments


def for_native(
    situation: Situation,
    toolchain: Toolchain,
    subjects: Sequence[Subject],
    view: View,
    notes: list[str],
) -> list[str]:
    command = situation.command
    added = []
    if command.verb == "configure":
        added = _configure_options(situation, toolchain, view)
    for recipe in [subject.recipe for subject in subjects if subject.recipe]:
        for name, value in fill(recipe.make_variables, situation, toolchain, view).items():
            is_given = any(word.startswith(f"{name}=") for word in command.arguments)
            if command.verb.endswith("make") and "cmake" not in command.verb and not is_given:
                added.append(f"{name}={value}")
    if added:
        notes.append(f"added {' '.join(added)}")
    return [*command.argv, *added]


def _configure_options(situation: Situation, toolchain: Toolchain, view: View) -> list[str]:
    command = situation.command
    script = peek(situation.cwd / command.argv[command.start - 1], 16 << 20)
    takes_folder = set(re.findall(r"^\s+--with-([\w-]+)\[?=", script, re.MULTILINE))
    given = set(re.findall(r"--with(?:out)?-([\w-]+)", " ".join(command.arguments)))
    added = []
    for component in toolchain.components.values():
        name = situation.kinds[component.name].configure
        if name in takes_folder - given:
            is_cuda = component.name == "cuda"
            folder = view.folder if is_cuda else prefix_of(component, situation, view)
            # Scripts pass -isystem PREFIX/include, and /usr/include there breaks libstdc++.
            is_default = folder == Path("/usr") or folder.is_relative_to("/usr/lib")
            added.append(f"--with-{name}" if is_default else f"--with-{name}={folder}")
    return added
