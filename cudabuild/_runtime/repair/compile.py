"""Compile a unit; where that fails for a known reason, repair it and try again."""

from __future__ import annotations

import os
import re

from ..execute.process import Outcome
from ..protocol import ShimSettings
from ..reads import journal
from ..rewrite.inputs import ViewFacts
from ..rewrite.programs import compiler_environment
from ..rewrite.unit import Unit
from . import architectures, include_folders, memory, toolkit_headers
from .attempt import Attempt, sources_of
from .memory import Lesson
from .missing_headers import HeaderFinder, missed_names
from .rules import read_rules
from .sources import OwnFiles

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_MOST_ATTEMPTS = 6
_COLOURS = re.compile(r"\x1b\[[\d;]*[mK]")


def will_be_edited(unit: Unit, failed: Outcome, rules_file: str, view_folder: str) -> bool:
    """Does the failure call for a repair that is certain, and that has yet to change the text?"""
    said = _plain_words(failed)
    rules = [rule for rule in read_rules(rules_file) if rule.is_certain and rule.becomes]
    called_for = [rule for rule in rules if re.search(rule.error, said)]
    files = OwnFiles([unit.source], unit.include_dirs, view_folder)
    is_a_copy = unit.source.startswith(os.path.dirname(rules_file) + "/")
    return not is_a_copy and bool(files.repair(called_for)[0])


def _plain_words(outcome: Outcome) -> str:
    return _COLOURS.sub("", os.fsdecode(outcome.stdout + outcome.stderr))


class Repairer:
    def __init__(
        self,
        unit: Unit,
        argv: list[str],
        view: ViewFacts,
        settings: ShimSettings,
        environ: dict[str, str],
        memory_file: str,
    ) -> None:
        self._unit = unit
        self._argv = argv
        self._view = view
        self._settings = settings
        self._environ = environ
        self._memory_file = memory_file
        self._rules = read_rules(settings.repairs)
        sources = sources_of(unit, view)
        self._misplaced = include_folders.misplaced(unit)
        folders = [self._misplaced.get(folder, folder) for folder in unit.include_dirs]
        self._files = OwnFiles(sources, folders, view.folder)
        certain = (rule for rule in self._rules if rule.is_certain and not rule.flag)
        self._certain = [rule for rule in certain if self._files.files_for(rule)]
        top = settings.roots.get("src") or os.path.dirname(os.path.abspath(unit.source))
        self._name = ", ".join(os.path.relpath(source, top) for source in sources)

    def compile(
        self, run: Callable[[Unit, list[str]], Outcome], failed: Outcome | None
    ) -> tuple[Outcome, list[str]]:
        """Give the last outcome, and its repairs. `failed`: the plain compile's, if it ran."""
        if journal.VARIABLE in self._environ:
            journal.note(self._environ[journal.VARIABLE], journal.HEADERS, self._files.texts)
        lessons = [Lesson(rule=name) for name in self._settings.expected_repairs]
        outcome, last, says = failed, self._argv if failed else None, []
        for _ in range(_MOST_ATTEMPTS):
            lessons += memory.recall(self._memory_file)  # also those of compiles beside this one
            lessons += self._going_along(lessons)
            attempt = self._attempt(lessons)
            if outcome and (new := self._learn(outcome, lessons, is_stuck=attempt.argv == last)):
                lessons += new
                attempt = self._attempt(lessons)
            if attempt.argv == last:
                break
            memory.remember(self._memory_file, lessons)
            outcome, last, says = run(attempt.unit, attempt.argv), attempt.argv, attempt.says
            attempt.name_originals(outcome)
            if outcome.status == 0:
                break
        assert outcome is not None
        if outcome.status != 0 and not failed and last != self._argv:
            plain = run(self._unit, self._argv)  # what other files have taught may not fit this one
            if plain.status == 0:
                return plain, []
        return outcome, list(dict.fromkeys(says))

    def _attempt(self, lessons: list[Lesson]) -> Attempt:
        attempt = Attempt(
            self._unit, self._argv, self._view, os.path.dirname(self._settings.repairs)
        )
        unique = [lesson for index, lesson in enumerate(lessons) if lesson not in lessons[:index]]
        attempt.apply(unique, self._rules, self._files, self._settings.named_gpus)
        return attempt

    def _going_along(self, known: list[Lesson]) -> list[Lesson]:
        """A file that gets one certain repair from another's failure gets its others too."""
        fitting = [Lesson(rule=rule.name) for rule in self._certain]
        new = [lesson for lesson in fitting if lesson not in known]
        return new if len(new) < len(fitting) else []

    def _learn(self, outcome: Outcome, known: list[Lesson], is_stuck: bool) -> list[Lesson]:
        """`is_stuck`: what is known would only repeat the compile that failed."""
        said = _plain_words(outcome)
        codes, names = list(self._files.codes.values()), {lesson.rule for lesson in known}
        fitting = [
            rule for rule in self._rules if rule.name not in names and self._files.files_for(rule)
        ]
        called_for = [rule for rule in fitting if rule.error and re.search(rule.error, said)]
        # Those that are certain go along, to spare a failure each; a second choice waits its turn.
        if any(rule.is_certain for rule in called_for) or not is_stuck:
            called_for = [rule for rule in self._certain if rule.name not in names]
        new = [Lesson(rule=rule.name) for rule in called_for]
        if self._misplaced and include_folders.MISSES_A_HEADER.search(said):
            new.append(Lesson(rule=include_folders.LESSON))
        of_gpus = architectures.learn(said, self._name)
        new += [lesson.replace(content=self._files.checksum) for lesson in of_gpus]
        for function, folder in toolkit_headers.find_clashes(said):
            new.append(Lesson(function=function, folder=folder))
        # A name that a repair is about to replace has no header.
        if is_stuck and not called_for:
            new += self._find_headers(missed_names(said), "\n".join(codes))
        return [lesson for lesson in new if lesson not in known]

    def _find_headers(self, names: list[str], code: str) -> list[Lesson]:
        if self._unit.source.endswith(".c"):
            return []
        folders = [f"{self._view.folder}/include/cccl", f"{self._view.folder}/include"]
        compiler = (self._view.compilers.get("cxx") or ["g++"])[0]
        environ = compiler_environment(self._environ)
        finder = HeaderFinder(compiler, [*self._unit.include_dirs, *folders], environ)
        found = ((name, finder.find(name, code)) for name in names)
        return [Lesson(name=name, header=header) for name, header in found if header]
