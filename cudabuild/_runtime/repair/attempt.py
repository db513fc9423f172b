"""One compile as the lessons so far would have it: its line, and its repaired copies."""

from __future__ import annotations

import os

from ..execute import depfile
from ..execute.process import Outcome
from ..rewrite import gcc, nvcc_line
from ..rewrite.arguments import INPUT, Argument, flatten, values
from ..rewrite.inputs import ViewFacts
from ..rewrite.standards import is_below
from ..rewrite.unit import SOURCE_ENDINGS, Unit
from . import architectures, include_folders, toolkit_headers
from .memory import Lesson
from .rules import Rule, for_missing_header
from .sources import Copies, OwnFiles

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping, Sequence

_INCLUDE_OPTIONS = {
    **{option: option for option in ("-I", "-isystem", "-iquote", "-idirafter")},
    "include-path": "-I",
    "system-include": "-isystem",
}


def sources_of(unit: Unit, view: ViewFacts) -> list[str]:
    """A line for nvcc may have more than the unit's own."""
    inputs = values(nvcc_line.parse(unit.flags, view.nvcc), INPUT) if unit.is_cuda else []
    return list(dict.fromkeys([unit.source, *(n for n in inputs if n.endswith(SOURCE_ENDINGS))]))


class Attempt:
    def __init__(self, unit: Unit, argv: list[str], view: ViewFacts, store: str) -> None:
        self.unit = unit
        self.argv = argv
        self.says: list[str] = []
        self._view = view
        self._store = store
        self._copies: Copies | None = None
        self._added: list[str] = []  # the copies that have no original

    def apply(
        self,
        lessons: list[Lesson],
        rules: list[Rule],
        files: OwnFiles,
        named_gpus: Sequence[int],
    ) -> None:
        learnt = {lesson.rule for lesson in lessons}
        if include_folders.LESSON in learnt and (places := include_folders.misplaced(self.unit)):
            self._change_paths(lambda folder: [places.get(folder, folder)], {}, [])
            self.says.append(f"looked for {', '.join(places)} beside setup.py, as torch once did")
        wanted = [rule for rule in rules if rule.name in learnt]
        wanted += [for_missing_header(one.name, one.header) for one in lessons if one.header]
        changed, used = files.repair(wanted)
        self.says += [rule.says for rule in used if not rule.flag]
        if changed:
            self._use_copies(files, changed)
        if self.unit.is_cuda:
            for rule in (rule for rule in used if rule.flag):
                self._add_flag(rule)
            self._mend_toolkit([lesson for lesson in lessons if lesson.function])
            for lesson in lessons:
                if lesson.content and lesson.content == files.checksum:
                    self._fit_gpus(lesson, named_gpus)

    def name_originals(self, outcome: Outcome) -> None:
        """Make the compiler's messages and its dependency file speak of the user's files."""
        copies = self._copies
        if copies is None:
            return

        def original(path: str) -> str:
            restored = copies.restore_names(path)
            # make would want a rule for one of our headers.
            return (
                original(self.unit.source)
                if os.path.normpath(restored) in self._added
                else restored
            )

        outcome.stderr = os.fsencode(copies.restore_names(os.fsdecode(outcome.stderr)))
        if outcome.status == 0 and os.path.isfile(self.unit.depfile):
            with open(self.unit.depfile, encoding="utf-8", errors="surrogateescape") as file:
                text = depfile.rename(file.read(), "nvcc" if self.unit.is_cuda else "gcc", original)
            with open(self.unit.depfile, "wb") as written:
                written.write(os.fsencode(text))

    def _parse(self, words: list[str]) -> list[Argument]:
        return nvcc_line.parse(words, self._view.nvcc) if self.unit.is_cuda else gcc.parse(words)

    def _use_copies(self, files: OwnFiles, changed: dict[str, str]) -> None:
        copies = self._copies = Copies({**files.texts, **changed}, files.searched, self._store)
        self._added = [path for path in changed if path not in files.texts]
        sources = {name: copies.of(name) or "" for name in sources_of(self.unit, self._view)}

        def with_copy(folder: str) -> list[str]:
            return [one for one in (copies.of(folder), folder) if one]

        # The last are for a neighbour that a macro names, which was not copied.
        self._change_paths(with_copy, sources, files.with_computed_includes())

    def _change_paths(
        self, folders_for: Callable[[str], list[str]], sources: Mapping[str, str], last: list[str]
    ) -> None:
        def replaced(folders: list[str]) -> list[str]:
            return [one for folder in folders for one in folders_for(folder)]

        def change(words: list[str]) -> list[str]:
            changed = []
            for argument in self._parse(words):
                option = _INCLUDE_OPTIONS.get(argument.name)
                if option:
                    listed = argument.value.split(",") if self.unit.is_cuda else [argument.value]
                    changed += [word for folder in replaced(listed) for word in (option, folder)]
                elif argument.name == INPUT and argument.value in sources:
                    changed.append(sources[argument.value])
                else:
                    changed += argument.words
            return [*changed, *(f"-I{folder}" for folder in last)]

        self.argv = [self.argv[0], *change(self.argv[1:])]
        self.unit = self.unit.replace(
            source=sources.get(self.unit.source, self.unit.source),
            flags=change(self.unit.flags),
            include_dirs=replaced(self.unit.include_dirs) + last,
        )

    def _add_flag(self, rule: Rule) -> None:
        added = self._parse([rule.flag])[0]
        given = values(self._parse(self.unit.flags), added.name)
        if added.name == "std":
            if not given or not is_below(given[-1], int(added.value[-2:])):
                return
        elif given:
            return  # the build's own choice

        def change(words: list[str]) -> list[str]:
            line = [argument for argument in self._parse(words) if argument.name != added.name]
            return flatten([*line, added])

        self._change_nvcc_line(change(self.argv[1:]), change(self.unit.flags), rule.says)

    def _mend_toolkit(self, lessons: list[Lesson]) -> None:
        if lessons:
            functions = sorted({lesson.function for lesson in lessons})
            folder = toolkit_headers.mended_folder(lessons[0].folder, functions, self._store)
            says = f"declared CUDA's {', '.join(functions)} noexcept, as this glibc does"
            option = f"-I{folder}"
            self._change_nvcc_line([option, *self.argv[1:]], [option, *self.unit.flags], says)
            self.unit = self.unit.replace(include_dirs=[folder, *self.unit.include_dirs])

    def _fit_gpus(self, lesson: Lesson, named: Sequence[int]) -> None:
        line = architectures.fit(self._parse(self.argv[1:]), lesson, named)
        flags = architectures.fit(self._parse(self.unit.flags), lesson, named)
        if line and flags:
            self._change_nvcc_line(flatten(line[0]), flatten(flags[0]), line[1])

    def _change_nvcc_line(self, words: list[str], flags: list[str], says: str) -> None:
        self.argv = [self.argv[0], *words]
        self.unit = self.unit.replace(flags=flags)
        self.says.append(says)
