"""Split a command line into options and operands, given the tool's own table of options."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

OPERAND = ""
_TRUE = ("1", "true", "t", "yes", "y", "on")  # to both pip and uv
# The variable of each of these holds several values, with spaces between them.
_LISTS = (
    *("--requirement", "--constraint", "--build-constraint", "--override", "--excludes"),
    "--editable",
)


class Option(NamedTuple):
    name: str  # its first spelling in the grammar; OPERAND for a plain argument
    value: str
    words: tuple[str, ...]  # as written, or as it would be outside a bundle such as -qU


class Options(tuple[Option, ...]):
    def has(self, *names: str) -> bool:
        return any(option.name in names for option in self)

    def values(self, *names: str) -> list[str]:
        return [option.value for option in self if option.name in names]

    def last(self, *names: str) -> str | None:
        return next(reversed(self.values(*names)), None)

    def only(self, *names: str) -> Options:
        return Options(option for option in self if option.name in names)

    def without(self, *names: str) -> Options:
        return Options(option for option in self if option.name not in names)

    @property
    def words(self) -> list[str]:
        return [word for option in self for word in option.words]


class Grammar:
    """Each table lists options, with the spellings of one joined by `/`.

    An option that is in neither is taken for a switch. `variables` lists `VARIABLE/--option` for
    those that the tool also reads from its environment. `short_equals`: `-r=x` means `-r x`.
    """

    def __init__(
        self,
        with_value: str,
        switches: str,
        abbreviates: bool = False,
        variables: str = "",
        short_equals: bool = False,
        ignores_variables_with: str = "",
    ) -> None:
        self._abbreviates = abbreviates
        self._short_equals = short_equals
        self._variables = dict(entry.split("/") for entry in variables.split())
        self._ignores_variables_with = ignores_variables_with
        self._names: dict[str, str] = {}
        self._takes_value: set[str] = set()
        for table, takes_value in ((with_value, True), (switches, False)):
            for spellings in (entry.split("/") for entry in table.split()):
                self._names.update(dict.fromkeys(spellings, spellings[0]))
                if takes_value:
                    self._takes_value.add(spellings[0])

    def knows(self, option: Option) -> bool:
        return option.name in (OPERAND, "--") or option.name in self._names

    def find_doubt(self, options: Sequence[Option], has_more: bool = False) -> str:
        """Give an unknown option that may take what follows it as its value.

        `has_more`: an operand follows the last one.
        """
        is_before_operand = [option.name == OPERAND for option in options[1:]] + [has_more]
        for option, may_have_value in zip(options, is_before_operand):
            if may_have_value and not self.knows(option) and "=" not in option.words[0]:
                return option.words[0]
        return ""

    def variables_of(self, *names: str) -> set[str]:
        return {variable for variable, name in self._variables.items() if name in names}

    def from_variables(self, environ: Mapping[str, str], *given: Options) -> Options:
        """Give the options that variables stand for. `given`: those on the command line."""
        off_switch = self._ignores_variables_with
        if off_switch and any(options.has(off_switch) for options in given):
            return Options()
        found = []
        for variable, name in self._variables.items():
            text = environ.get(variable, "")
            if name in self._takes_value:
                values = text.split() if name in _LISTS else filter(None, [text])
                found += [Option(name, value, (name, value)) for value in values]
            elif text.lower() in _TRUE:
                found.append(Option(name, "", (name,)))
        return Options(found)

    def parse(self, words: Iterable[str]) -> Options:
        return Options(self._read(iter(words)))

    def parse_until_operand(self, words: Sequence[str]) -> tuple[Options, tuple[str, ...]]:
        """Give the leading options, and the words from the first operand on."""
        remaining = iter(words)
        leading: list[Option] = []
        for option in self._read(remaining):
            if option.name in (OPERAND, "--"):
                return Options(leading), (*option.words, *remaining)
            leading.append(option)
        return Options(leading), ()

    def _read(self, words: Iterator[str]) -> Iterator[Option]:
        for word in words:
            if word == "--":
                yield Option(word, "", (word,))
                yield from (Option(OPERAND, operand, (operand,)) for operand in words)
            elif word.startswith("--"):
                yield self._read_long(word, words)
            elif word.startswith("-") and word != "-":
                yield from self._read_bundle(word, words)
            else:
                yield Option(OPERAND, word, (word,))

    def _read_long(self, word: str, following: Iterator[str]) -> Option:
        spelling, equals, value = word.partition("=")
        name = self._names.get(spelling) or self._complete(spelling)
        if name in self._takes_value and not equals:
            return _with_next_word(name, word, following)
        return Option(name, value, (word,))

    def _complete(self, start: str) -> str:
        fitting = {name for spelling, name in self._names.items() if spelling.startswith(start)}
        return fitting.pop() if self._abbreviates and len(fitting) == 1 else start

    def _read_bundle(self, word: str, following: Iterator[str]) -> Iterator[Option]:
        for position in range(1, len(word)):
            spelling, rest = f"-{word[position]}", word[position + 1 :]
            name = self._names.get(spelling)
            if name is None:
                yield Option(spelling + rest, "", (spelling + rest,))
                return
            if name not in self._takes_value:
                yield Option(name, "", (spelling,))
                continue
            if rest:
                value = rest.removeprefix("=") if self._short_equals else rest
                yield Option(name, value, (spelling + rest,))
            else:
                yield _with_next_word(name, spelling, following)
            return


def _with_next_word(name: str, word: str, following: Iterator[str]) -> Option:
    value = next(following, None)
    return Option(name, "", (word,)) if value is None else Option(name, value, (word, value))
