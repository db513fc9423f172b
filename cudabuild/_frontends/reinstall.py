"""The command that builds an installed package again from where it came."""

from __future__ import annotations

import shlex
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from .._core.fix import Fix
from .._host.installed import Distribution

REINSTALL_ALONE = ("--force-reinstall", "--no-deps")  # uv takes pip's spelling too


class Reinstaller(NamedTuple):
    """Writes the commands for one target Python."""

    python: Path
    has_pip: bool
    # Gives the address of a public package's source, nothing for the index, or None if unknown.
    public_source: Callable[[Distribution], str | None]

    def source_words(self, package: Distribution) -> list[str] | None:
        """Give the arguments that name its source; None where that is not known.

        Only a name that is known to be on an index goes to one: a stranger may have taken a
        private package's name there.
        """
        if package.editable_folder:
            return ["-e", str(package.editable_folder)]
        if package.source_folder:
            return [str(package.source_folder)]
        if package.direct_requirement and not package.is_from_wheel_file:
            return [package.direct_requirement]
        public = self.public_source(package)
        if public:
            return [public]
        if "found_with" in package.stamp and not package.is_from_wheel_file:
            return [*package.stamp["found_with"], *by_name_from_source(package)]
        return by_name_from_source(package) if public is not None else None

    def fix(self, packages: Sequence[Distribution]) -> Fix:
        """Give one line that builds them all again."""
        groups: dict[tuple[bool, tuple[tuple[str, str], ...]], list[str]] = {}
        unknown = Fix()
        for package in packages:
            words = self.source_words(package)
            if words is None:
                unknown = unknown.then(self._advice(package))
                continue
            uses_uv = package.stamp.get("installer") == "uv" or not self.has_pip
            variables = tuple(package.stamp.get("variables", {}).items())
            groups.setdefault((uses_uv, variables), []).extend(words)
        fix = Fix()
        for (uses_uv, variables), words in groups.items():
            command = [*self._reinstall(uses_uv), *words]
            fix = fix.then(Fix.cudabuild(*command, variables=dict(variables)))
        return fix.then(unknown)

    def _advice(self, package: Distribution) -> Fix:
        variables = package.stamp.get("variables", {})
        ours = ["cudabuild", *(f"{name}={value}" for name, value in variables.items())]
        if package.is_from_wheel_file:
            return Fix.advice(f"install {package.name} from its source, behind {shlex.join(ours)}")
        command = [*ours, *self._reinstall(not self.has_pip), *by_name_from_source(package)]
        return Fix.advice(
            f"nothing records where {package.name} came from, so install it again from there, "
            f"behind cudabuild. Only if that is the package index: {shlex.join(command)}"
        )

    def install_again(self, package: Distribution) -> Fix:
        """Give an install that changes no package and asks no index: only our checks run."""
        command = [*self._install(not self.has_pip), "--no-deps", package.name]
        fix = Fix.cudabuild(*command, settings={"add_libraries": True})
        return fix.with_note("it may fetch a wheel of NVIDIA's, so add any index options of yours")

    def install(self, *requirements: str) -> Fix:
        return Fix.run(*self._install(not self.has_pip), *requirements)

    def upgrade_alone(self, requirement: str) -> Fix:
        return self.install("--no-deps", "--upgrade", requirement)

    def _install(self, uses_uv: bool) -> list[str]:
        if uses_uv:
            return ["uv", "pip", "install", "--python", str(self.python)]
        return [str(self.python), "-m", "pip", "install"]

    def _reinstall(self, uses_uv: bool) -> list[str]:
        return [*self._install(uses_uv), *REINSTALL_ALONE]


def by_name_from_source(package: Distribution) -> list[str]:
    return ["--no-binary", package.name, package.pin]
