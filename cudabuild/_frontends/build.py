"""`python -m build`, and `python setup.py`."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from .._core.process import Environ
from .grammars import BUILD
from .install_command import BUILD_TEXT
from .options import OPERAND
from .protocol import Action, CommandFacts, Frontend, Step
from .request import ALL_PACKAGES, Activity, Request


class BuildCommand(Frontend):
    def __init__(
        self, program: tuple[str, ...], words: Sequence[str], environ: Environ, cwd: Path
    ) -> None:
        self._program, self._words, self.argv = program, words, (*program, *words)
        options = BUILD.parse(words)
        named = cwd / (options.last(OPERAND) or "")
        source = Path(os.path.abspath(named)) if named.is_dir() else cwd
        self.request = Request(
            Activity.PACKAGES,
            source_folder=source,
            makes_wheels=True,
            wheel_folders=(Path(options.last("--outdir") or source / "dist"),),
            unisolated=frozenset([ALL_PACKAGES] if options.has("--no-isolation") else []),
        )

    def steps(self, facts: CommandFacts, notes: list[str]) -> list[Step]:
        argv = (*self._program, "--no-isolation", "--skip-dependency-check", *self._words)
        return [Step(Action.BUILD, BUILD_TEXT, argv)]


class SetupScript(Frontend):
    def __init__(
        self, program: tuple[str, ...], words: Sequence[str], environ: Environ, cwd: Path
    ) -> None:
        self.argv = (*program, *words)
        self.request = Request(
            Activity.SETUP_SCRIPT,
            source_folder=Path(os.path.abspath(cwd / program[-1])).parent,
            makes_wheels="bdist_wheel" in words,
        )
        # From setuptools 80 on, `develop` runs pip, whose isolation would hide torch. The hook
        # still isolates a package that does not use it. pip reads 0 as "none" (pypa/pip#5735).
        if "develop" in words and "PIP_NO_BUILD_ISOLATION" not in environ:
            self.implied_variables = {"PIP_NO_BUILD_ISOLATION": "0"}
            self.notes = ("the pip that `develop` runs will see the installed torch",)

    def steps(self, facts: CommandFacts, notes: list[str]) -> list[Step]:
        return [Step(Action.BUILD, "build", self.argv)]
