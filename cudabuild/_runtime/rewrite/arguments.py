"""A command line as a list of options and inputs."""

from __future__ import annotations

INPUT = "<input>"


class Argument:
    """One option with its value, or one input."""

    def __init__(self, name: str, value: str, words: list[str]) -> None:
        self.name = name
        self.value = value
        self.words = words  # as it was written


def flatten(line: list[Argument]) -> list[str]:
    return [word for argument in line for word in argument.words]


def values(line: list[Argument], *names: str) -> list[str]:
    return [argument.value for argument in line if argument.name in names]


def last_value(line: list[Argument], name: str, default: str) -> str:
    found = values(line, name)
    return found[-1] if found else default


def split_options(text: str) -> list[str]:
    """Split an options file as nvcc does: only double quotes and backslashes quote."""
    words: list[str] = []
    word, quoted, escaped = "", False, False
    for character in text:
        if escaped:
            word, escaped = word + character, False
        elif character == "\\":
            escaped = True
        elif character == '"':
            quoted = not quoted
        elif character.isspace() and not quoted:
            words.append(word)
            word = ""
        else:
            word += character
    words.append(word)
    return [_drop_macro_quotes(word) for word in words if word]


def split_response_file(text: str) -> list[str]:
    """Split an @FILE as gcc does: either quote and a backslash quote, anywhere."""
    words: list[str] = []
    word, quote, is_escaped, has_begun = "", "", False, False
    for character in text + "\n":
        if is_escaped:
            word, is_escaped = word + character, False
        elif character == "\\":
            is_escaped = has_begun = True
        elif character == quote:
            quote = ""
        elif not quote and character in "'\"":
            quote, has_begun = character, True
        elif quote or not character.isspace():
            word, has_begun = word + character, True
        elif has_begun:
            words.append(word)
            word, has_begun = "", False
    return words


def _drop_macro_quotes(word: str) -> str:
    """In a macro's value, nvcc 13.0 drops a quote that the file escaped only once."""
    if not word.startswith("-D"):
        return word
    return '\\"'.join(part.replace('"', "") for part in word.split('\\"'))
