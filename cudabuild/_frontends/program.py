"""A program that is no build, though it may compile just in time; and no command at all."""

from __future__ import annotations

from .protocol import Action, CommandFacts, Frontend, Step
from .request import Activity, Request


class Program(Frontend):
    def __init__(self, argv: tuple[str, ...], notes: tuple[str, ...] = ()) -> None:
        self.argv, self.notes = argv, notes
        self.request = Request(Activity.PROGRAM if argv else Activity.NOTHING)

    def steps(self, facts: CommandFacts, notes: list[str]) -> list[Step]:
        return [Step(Action.LAUNCH, "run", self.argv)] if self.argv else []
