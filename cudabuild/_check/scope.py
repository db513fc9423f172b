"""What the checks look at."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from .._archs import Arch
from .._core.fix import Fix
from .._knowledge import table
from .._model import ERROR, WARNING, Toolchain
from .._recipes import Recipe
from .._survey.situation import Situation
from .._survey.subjects import Subject
from .._survey.toolkit import by_toolkit
from .._versions import Version, dotted, numbers
from .advice import Advisor
from .installing import PythonInstaller, find_python_installer


@dataclass(frozen=True)
class Scope:
    situation: Situation
    toolchain: Toolchain
    subjects: Sequence[Subject]
    advisor: Advisor

    @property
    def uses_torch(self) -> bool:
        return any(subject.uses_torch for subject in self.subjects)

    @property
    def recipes(self) -> list[Recipe]:
        return [subject.recipe for subject in self.subjects if subject.recipe and subject.needs]

    def who_needs(self, component: str) -> str:
        return ", ".join(subject.name for subject in self.subjects if component in subject.needs)

    def severity_for(self, component: str) -> str:
        """A fault in a component is an error only for a build that uses it."""
        return ERROR if self.who_needs(component) else WARNING

    def pip_install(self, *words: str) -> str:
        target = self.situation.target
        return shlex.join(
            [str(target.python) if target else "python", "-m", "pip", "install", *words]
        )

    @property
    def installer(self) -> PythonInstaller:
        here = self.situation
        return find_python_installer(here.target, here.command, here.request, here.environ)

    def install_torch(self, requirement: str = "torch", force: bool = False) -> Fix:
        """Install the torch for the toolkit's CUDA, in place of any that is there."""
        cuda, gpus = self.toolchain.cuda, self.toolchain.architectures.gpus
        return self.installer.install(
            requirement,
            index_url=torch_index(cuda.version, gpus) if cuda else "",
            reinstall="torch" if force or self.situation.torch else "",
        )


def torch_index(cuda: Version, gpus: Sequence[Arch]) -> str:
    """The index of the newest torch that a toolkit can build for, and that runs on `gpus`."""
    known = table("compatibility")["torch"]
    versions = [numbers(version) for version in known["indexes"]]
    same_major = [version for version in versions if version[:1] == cuda[:1]] or versions[-1:]

    def preference(version: Version) -> tuple[bool, bool, Version]:
        newest = max(by_toolkit("architectures", version))
        has_code = all(gpu.number // 10 <= newest // 10 for gpu in gpus)
        return has_code, dotted(version) in known["current"], version

    usable = [version for version in same_major if version <= cuda]
    chosen = max(usable, key=preference, default=same_major[0])
    url: str = known["index_url"].format("".join(map(str, chosen)))
    return url
