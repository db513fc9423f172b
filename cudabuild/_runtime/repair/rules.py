"""A repair as data, and what it does to a source's text."""

from __future__ import annotations

import json
import re

from ..rewrite.record import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping, Sequence

_NOT_CODE = re.compile(
    r"//[^\n]*|/\*.*?\*/|(?P<include>^[ \t]*#[ \t]*include[ \t]*\"[^\"\n]*\")"
    r"|\"(?:\\.|[^\"\\\n])*\"|'(?:\\.|[^'\\\n])'",
    re.DOTALL | re.MULTILINE,
)
_DIRECTIVE = re.compile(r"^[ \t]*#[ \t]*(\w+)(.*)", re.MULTILINE)
_BYTE_ORDER_MARK = "\xef\xbb\xbf"  # sources are read as Latin-1, which keeps every byte


class Rule(Record):
    name: str
    says: str  # the line that reports it
    error: str = ""  # the compiler's words that call for it
    find: str  # the code that it is for
    words: Sequence[str] = ()  # one of which any such code holds, to speed a scan up
    unless: str = ""  # code, in any of a compile's own files, that makes it wrong
    becomes: str | None = None  # for each match of `find`
    include: str = ""  # for each file that has a match: <a header>, or "one of ours"
    headers: Mapping[str, str] = {}  # the texts of that one of ours, and of those that it includes
    flag: str = ""  # for nvcc
    scan: str = ""  # code, anywhere in a tree, for which it is used before any compile fails
    is_certain: bool = False  # by the versions in use, a match cannot compile


def read_rules(path: str) -> list[Rule]:
    with open(path, encoding="utf-8") as file:
        return [Rule.from_dict(entry) for entry in json.load(file)["rules"]]


def for_missing_header(name: str, header: str) -> Rule:
    """Give the repair for a name whose header no longer comes along with others."""
    return Rule(
        name=f"include {header}",
        says=f"included <{header}> for {name}",
        find=rf"(?<![\w.]){re.escape(name)}\b",
        unless=rf"#\s*include\s*[<\"]{re.escape(header)}[>\"]",
        include=f"<{header}>",
    )


def only_code(text: str) -> str:
    """Blank comments and the insides of literals. Every position stays where it is."""

    def blank(match: re.Match[str]) -> str:
        if match["include"]:
            return match[0]
        spaces = re.sub(r"[^\n]", " ", match[0])
        return spaces if match[0][0] == "/" else f"{match[0][0]}{spaces[2:]}{match[0][0]}"

    if text.startswith(_BYTE_ORDER_MARK):
        text = text.replace(_BYTE_ORDER_MARK, " " * len(_BYTE_ORDER_MARK), 1)
    return _NOT_CODE.sub(blank, text)


def applies(rule: Rule, codes: Iterable[str]) -> bool:
    """`codes`: what `only_code` gives for each of a compile's own files."""
    every = list(codes)
    if rule.unless and any(re.search(rule.unless, code, re.MULTILINE) for code in every):
        return False
    return any(re.search(rule.find, code, re.MULTILINE) for code in every)


def edit(text: str, rules: Iterable[Rule], keep_line_numbers: bool) -> tuple[str, list[Rule]]:
    """Give the repaired text, and the rules that changed it."""
    used, includes, code = [], [], only_code(text)
    for rule in rules:
        matches = list(re.finditer(rule.find, code, re.MULTILINE))
        before = text
        if matches and rule.becomes is not None:
            for match in reversed(matches):
                text = text[: match.start()] + _expand(rule, match, before) + text[match.end() :]
            code = only_code(text)
        is_lacking = matches and rule.include and not _includes(code, rule.include)
        if is_lacking:
            includes.append(rule.include)
        if is_lacking or text != before:
            used.append(rule)
    return _add_includes(text, code, dict.fromkeys(includes), keep_line_numbers), used


def _expand(rule: Rule, match: re.Match[str], text: str) -> str:
    """Fill in the groups from the real text, since the match was made where literals are blank."""
    assert rule.becomes is not None
    return re.sub(r"\\(\d)", lambda group: text[slice(*match.span(int(group[1])))], rule.becomes)


def _includes(code: str, header: str) -> bool:
    """Is it included for sure: outside any condition but the file's include guard?"""
    return any(header in argument for _, argument in _unconditional_includes(code))


def _unconditional_includes(code: str) -> list[tuple[int, str]]:
    directives = list(_DIRECTIVE.finditer(code))
    first_two = [(match[1], match[2].split()[:1]) for match in directives[:2]]
    has_guard = [word for word, _ in first_two] == ["ifndef", "define"] and (
        first_two[0][1] == first_two[1][1] and directives[-1][1] == "endif"
    )
    depth, found = -1 if has_guard else 0, []
    for match in directives:
        if match[1].startswith("if"):
            depth += 1
        elif match[1] == "endif":
            depth -= 1
        elif match[1] == "include" and depth == 0:
            found.append((match.start(), match[2]))
    return found


def _add_includes(text: str, code: str, headers: Mapping[str, None], keep_lines: bool) -> str:
    """Put them before the first include, unless code stands before that: then at the very top."""
    if not headers:
        return text
    top = len(_BYTE_ORDER_MARK) if text.startswith(_BYTE_ORDER_MARK) else 0
    first = next((position for position, _ in _unconditional_includes(code)), top)
    position = top if _DIRECTIVE.sub("", code[top:first]).strip() else max(top, first)
    lines = [f"#include {header}" for header in headers]
    if keep_lines:
        lines.append(f"#line {text.count(chr(10), 0, position) + 1}")
    ending = "\r\n" if "\r\n" in text else "\n"
    return text[:position] + "".join(line + ending for line in lines) + text[position:]
