"""What a view's shim calls in the running installation."""

from __future__ import annotations

from ..protocol import Rewritten, ShimSettings
from .client import Parent

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from ..rewrite.changes import Change
    from ..rewrite.inputs import ViewFacts
    from ..rewrite.unit import Unit


class Executor:
    def __init__(self, view: ViewFacts, settings: dict[str, Any]) -> None:
        self._view = view
        self._settings = ShimSettings.parse(settings)
        self._parent = Parent(self._settings.session)

    def report(self, changes: list[Change], uses_nvcc: bool) -> bool:
        """Tell the parent of a rewritten line, and return whether there is one that heard."""
        return self._parent.request(Rewritten(changes=changes, uses_nvcc=uses_nvcc)) is not None

    def compile(self, unit: Unit, argv: list[str], environ: dict[str, str]) -> int:
        """Make the unit's object, print the compiler's output, and return its exit status."""
        from .compile import Compiler
        from .process import EndWith

        with EndWith(self._settings.owner):
            outcome = Compiler(self._view, self._settings, environ, self._parent).run(unit, argv)
        for descriptor, text in ((1, outcome.stdout), (2, outcome.stderr)):
            with open(descriptor, "wb", closefd=False) as stream:
                stream.write(text)
        return outcome.status

    def note_reads(self, is_nvcc: bool, argv: list[str], environ: dict[str, str]) -> None:
        """Tell the wheel cache what a line that is no unit will read."""
        from ..reads.compilers import note_line

        note_line(is_nvcc, argv, environ)

    def run_ninja(self, argv: list[str], environ: dict[str, str]) -> int:
        from . import ninja

        return ninja.run(argv, environ, self._view.folder, self._settings, self._parent)
