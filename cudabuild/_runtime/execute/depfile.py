"""Make-style dependency files."""

from __future__ import annotations

import os
import re

from ..rewrite.unit import Unit


def read(path: str) -> list[str]:
    """Return the prerequisites of the first rule."""
    with open(path, "rb") as file:
        text = os.fsdecode(file.read()).replace("\\\n", " ")
    rule = re.split(r":(?:\s|$)", text.partition("\n")[0], maxsplit=1)[-1]
    words = re.findall(r"(?:\\[ #]|\S)+", rule)
    return [re.sub(r"\\([ #])", r"\1", word).replace("$$", "$") for word in words]


def escape(path: str) -> str:
    return path.replace("$", "$$").replace(" ", "\\ ").replace("#", "\\#")


def write(path: str, targets: list[str], files: list[str], phony: bool = False) -> None:
    escaped = [escape(name) for name in files]
    text = " \\\n ".join([" ".join(targets) + ":", *escaped]) + "\n"
    if phony:
        text += "".join(f"{name}:\n" for name in escaped[1:])
    with open(path, "wb") as file:
        file.write(os.fsencode(text))


def write_for_unit(unit: Unit, files: list[str]) -> None:
    """Write the dependency file that the build asked for, if it asked for one."""
    if unit.depfile:
        targets = unit.dependency_targets or [escape(unit.output)]
        write(unit.depfile, targets, files, unit.phony_dependencies)
