"""`python -m build`, and `python setup.py`."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from .._core.process import Environ
from .build_constraints import with_build_constraints
from .grammars import BUILD
from .install_command import BUILD_TEXT
from .isolation import Extension, Isolation
from .options import OPERAND
from .protocol import Action, CommandFacts, Frontend, Step
from .request import ALL_PACKAGES, Activity, Request

_FOR_ISOLATED_BUILDS = ("--installer", "--env-dir", "--dependency-constraints-txt")


class BuildCommand(Frontend):
    def __init__(
        self, program: tuple[str, ...], words: Sequence[str], environ: Environ, cwd: Path
    ) -> None:
        self._program, self.argv = program, (*program, *words)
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
        constraints = [str(cwd / name) for name in options.values("--dependency-constraints-txt")]
        self.request = with_build_constraints(self.request, constraints[-1:], environ)

    def steps(self, facts: CommandFacts, notes: list[str]) -> list[Step]:
        return [Step(Action.BUILD, BUILD_TEXT, self.argv)]

    def choose_isolation(self, extensions: Sequence[Extension]) -> Isolation:
        """It builds one project, and its isolation would keep the hook out."""
        return Isolation(is_off=bool(extensions))

    def with_isolation(self, argv: Sequence[str], isolation: Isolation, folder: Path) -> list[str]:
        if not isolation.is_off:
            return list(argv)
        options = BUILD.parse(argv[len(self._program) :]).without(*_FOR_ISOLATED_BUILDS)
        return [*self._program, "--no-isolation", "--skip-dependency-check", *options.words]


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

    def steps(self, facts: CommandFacts, notes: list[str]) -> list[Step]:
        return [Step(Action.BUILD, "build", self.argv)]
