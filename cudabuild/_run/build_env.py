"""Give one source package its build requirements, in a folder of its own."""

from __future__ import annotations

import json
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from .._errors import UserError
from .._hook import sitecustomize
from .._model import Environ, Target
from .._plan.package import build_requirements
from .._recipes import canonical
from .._survey.installed import distributions
from .._survey.programs import ask, entries
from .._survey.situation import Situation
from .._survey.source import Source
from .._survey.subjects import Subject
from .._versions import dotted, numbers
from .installer import SLOW_SECONDS, install_into

if TYPE_CHECKING:
    from packaging.requirements import Requirement

HOOK_FOLDER = str(Path(sitecustomize.__file__).parent)
_SETUPTOOLS_WITH_BDIST_WHEEL = (70, 1)
_ASK_BACKEND = """
import functools, importlib, json, sys
backend, hook, answer, *path = sys.argv[1:]
sys.path[:1] = path
module, _, attributes = backend.partition(":")
found = importlib.import_module(module)
found = functools.reduce(getattr, filter(None, attributes.split(".")), found)
wanted = getattr(found, hook, lambda settings: [])(None)
with open(answer, "w") as file:
    json.dump(wanted, file)
"""


def hook_variables(environ: Environ, **settings: object) -> dict[str, str]:
    path = [] if settings.get("isolate") else entries("PYTHONPATH", environ)
    return {
        "PYTHONPATH": ":".join(dict.fromkeys([HOOK_FOLDER, *path])),
        sitecustomize.VARIABLE: json.dumps(settings),
    }


def unsatisfied(requirements: Iterable[str], target: Target) -> list[Requirement]:
    from packaging.requirements import InvalidRequirement, Requirement  # slow to import

    installed = distributions(target.path)
    python = {
        "python_version": dotted(target.version[:2]),
        "python_full_version": dotted(target.version),
    }
    missing = []
    for text in requirements:
        try:
            requirement = Requirement(text)
        except InvalidRequirement as error:
            raise UserError(
                f"bad build requirement {text!r}: {error}", "mend the package"
            ) from None
        if requirement.marker and not requirement.marker.evaluate(python):
            continue
        have = installed.get(canonical(requirement.name))
        version = dotted(numbers(have.version)) if have else ""
        if not version or not requirement.specifier.contains(version, prereleases=True):
            missing.append(requirement)
    return missing


class BuildEnvironment:
    """An extension sees the target, and gets only what that lacks. Others see this folder alone."""

    def __init__(
        self, subject: Subject, situation: Situation, env: Environ, folder: Path, isolate: bool
    ) -> None:
        assert situation.target is not None and subject.source is not None
        self.notes: list[str] = []
        self._subject = subject
        self._source: Source = subject.source
        self._situation = situation
        self._target: Target = situation.target
        self._env = env
        self._folder = folder
        self._isolate = isolate

    def variables(self) -> dict[str, str]:
        python = str(self._target.prefix)
        settings = {"python": python, "overlay": str(self._folder), "isolate": self._isolate}
        path = ":".join([f"{self._folder}/bin", *entries("PATH", self._env)])
        # The view stays first, or a ninja among the build requirements would hide its shim.
        path = ":".join([entries("PATH", self._env)[0], path])
        return {**hook_variables(self._env, **settings), "PATH": path}

    def fill(self, editable: bool = False) -> list[str]:
        """Gives all requirements, also those that the back end names only when asked."""
        self._folder.mkdir(exist_ok=True)
        wanted = build_requirements(self._subject)
        is_setuptools = self._source.backend.startswith("setuptools")
        if is_setuptools and not self._isolate:
            # Asking would run setup.py, and import torch, once more.
            have = distributions(self._target.path).get("setuptools")
            wanted += ["wheel"] * bool(
                have and numbers(have.version) < _SETUPTOOLS_WITH_BDIST_WHEEL
            )
            wanted += ["setuptools>=64"] * editable
        self._install(wanted)
        if is_setuptools and not self._isolate:
            return wanted
        more = self._ask_backend(editable)
        self._install(more)
        return wanted + more

    def _install(self, wanted: list[str]) -> None:
        if not self._isolate:
            missing = unsatisfied(wanted, self._target)
            torch = self._situation.torch
            for requirement in missing:
                if requirement.name == "torch" and requirement.specifier and torch:
                    self.notes.append(
                        f"{self._subject.name} asks for {requirement} to build; "
                        f"it gets the installed {torch.version}, which it will run with"
                    )
            wanted = [str(item) for item in missing if item.name not in ("torch", "ninja")]
        if wanted:
            if not self._isolate:
                self.notes.append(f"for {self._subject.name}'s build only: {', '.join(wanted)}")
            install_into(self._folder, wanted, self._situation, self._env, beside=not self._isolate)

    def _ask_backend(self, editable: bool) -> list[str]:
        answer_file = self._folder.with_suffix(".json")
        hook = f"get_requires_for_build_{'editable' if editable else 'wheel'}"
        words = [self._source.backend, hook, str(answer_file), *self._source.backend_path]
        env = {**self._env, **self.variables()}
        argv = [str(self._target.python), "-c", _ASK_BACKEND, *words]
        answer = ask(argv, env, SLOW_SECONDS, self._source.folder)
        # If this fails, so will the next hook, and the installer shows its output.
        return list(json.loads(answer_file.read_text())) if answer.status == 0 else []
