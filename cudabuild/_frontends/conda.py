"""conda, mamba and micromamba: the command that makes an environment, and the ones we print."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from .._core.fix import Fix
from .._core.process import Environ, which
from .._host.python import TargetPython, default_python
from .protocol import Action, CommandFacts, Frontend, Step
from .request import Activity, Request

PROGRAMS = ("conda", "mamba", "micromamba")
_CHANNEL = "conda-forge"


def parse(
    program: tuple[str, ...], words: Sequence[str], environ: Environ, cwd: Path
) -> CondaCommand | None:
    changes_environment = {"create", "update", "install"} & set(words)
    return CondaCommand((*program, *words)) if changes_environment else None


class CondaCommand(Frontend):
    needs_network = True

    def __init__(self, argv: tuple[str, ...]) -> None:
        self.argv = argv
        self.request = Request(Activity.ENVIRONMENT)

    def find_python(self, environ: Environ) -> Path | None:
        return default_python(environ)

    def steps(self, facts: CommandFacts, notes: list[str]) -> list[Step]:
        return [Step(Action.BUILD, "build", self.argv)]


class CondaInstall(NamedTuple):
    fix: Fix
    prefix: Path
    is_searched: bool  # cudabuild looks for components in that prefix by itself


def find_conda(environ: Environ) -> str | None:
    # In an activated shell they are functions, and these variables name the programs.
    named = [environ.get(variable, "") for variable in ("CONDA_EXE", "MAMBA_EXE")]
    return next((name for name in (*PROGRAMS, *named) if name and which(name, environ)), None)


def conda_install(
    specs: Sequence[str], python: TargetPython | None, environ: Environ, spare: Path
) -> CondaInstall | None:
    """Install into the user's conda environment, or else a new one at `spare`."""
    prefixes = [python.prefix, python.base_prefix] if python else []
    if environ.get("CONDA_PREFIX"):
        prefixes.append(Path(environ["CONDA_PREFIX"]))
    prefix = next((folder for folder in prefixes if (folder / "conda-meta").is_dir()), None)
    conda = find_conda(environ)
    if conda is None or prefix is None:
        return conda_create(specs, environ, spare)
    fix = Fix.run(conda, "install", "-p", str(prefix), "-c", _CHANNEL, *specs)
    return CondaInstall(fix, prefix, is_searched=True)


def conda_create(specs: Sequence[str], environ: Environ, prefix: Path) -> CondaInstall | None:
    conda = find_conda(environ)
    if conda is None:
        return None
    fix = Fix.run(conda, "create", "-y", "-p", str(prefix), "-c", _CHANNEL, *specs)
    return CondaInstall(fix, prefix, is_searched=False)


def upgrade_in(prefix: Path, name: str, environ: Environ) -> Fix:
    return Fix.run(
        find_conda(environ) or "conda", "update", "-p", str(prefix), "-c", _CHANNEL, name
    )


def private_create_command(conda: str, prefix: Path, spec: str) -> list[str]:
    """Give the command that we run ourselves, whatever channels the user has set."""
    options = ["--quiet", "--yes", "--prefix", str(prefix), "--override-channels"]
    return [conda, "create", *options, "--channel", _CHANNEL, spec]
