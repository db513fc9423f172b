"""Cut C++ into its declarations, down to the members of classes."""

from __future__ import annotations

import re

from .regions import CannotTrim

_PUNCTUATION = re.compile(r"[{}();]")
_BRACE = re.compile(r"[{}]")
_ANGLE_OR_PARENTHESIS = re.compile(r"->|<=>|<<|<=| >= |[<>()]")
_PARENTHESIS = re.compile(r"[()]")
_OPENING = re.compile(r"[<(]")
_SPACE_AND_ACCESS = re.compile(r"(?:\s+|(?:public|protected|private)\s*:(?!:))*")
_NEXT = re.compile(r"\s*(catch\b|\S?)")
_ATTRIBUTE = re.compile(r"\b(?:__attribute__|alignas)\s*(?=\()|\[\[.*?\]\]", re.DOTALL)
_TEMPLATE = re.compile(r"\s*template\s*<")
_NAMESPACE = re.compile(r'\s*(?:(inline\s+)?namespace\b([\w\s:]*)|extern\s*" *"\s*)')
_CLASS = re.compile(r"\s*(?:class|struct|union)\s+(?:\w+(?:<>)?\s*::\s*)*(\w+)\s*(<>)?\s*")
_AFTER_CLASS_NAME = re.compile(r"(?:final\s*)?(?::(?!:).*)?", re.DOTALL)
_ASSIGNMENT = re.compile(r"[^(]*?(?<![=!<>])=(?!=)")
_REQUIRES = re.compile(r"\brequires\s*(?:requires\s*\([^{]*)?$")
_TYPE_WITH_BODY = re.compile(r"\s*(?:typedef|enum|struct|class|union)\b")


class Declaration:
    """`head` is its text before any braces, without `template <...>` and attributes."""

    __slots__ = (
        *("start", "end", "head", "attributes", "parameters", "bodies"),
        *("namespaces", "owner", "class_name", "inside"),
    )

    def __init__(self, start: int, namespaces: tuple[str, ...], owner: Declaration | None) -> None:
        self.start = self.end = start
        self.head = self.attributes = ""
        self.parameters: str | None = None  # of its template; None if it is no template
        self.bodies = 0  # its pairs of braces
        self.namespaces = namespaces  # those that a name has to spell to find it
        self.owner = owner  # the class that it is a member of
        self.class_name = ""  # if it defines a class
        self.inside = 0  # where that class's members begin


class Splitter:
    """Reads stretches of code in their order. A namespace may go on from one into the next."""

    def __init__(self, code: str) -> None:
        self.found: list[Declaration] = []  # at namespace scope
        self.code = code
        self._members: dict[Declaration, list[Declaration]] = {}
        self._inline: set[tuple[str, ...]] = set()
        self._open: list[tuple[str, ...]] = []

    @property
    def is_in_namespace(self) -> bool:
        return bool(self._open)

    def read(self, position: int, end: int) -> None:
        while (position := self._skip_space(position, end)) < end:
            if self.code[position] == "}":
                if not self._open:
                    raise CannotTrim("a header closes a brace that it did not open")
                self._open.pop()
                position += 1
                continue
            declaration = Declaration(position, self._open[-1] if self._open else (), None)
            if self._read_one(declaration, end):
                self.found.append(declaration)
            position = declaration.end

    def members(self, owner: Declaration) -> list[Declaration]:
        """Most classes are dropped whole, so they are read only on demand."""
        if owner.class_name and owner not in self._members:
            self._members[owner], position = [], owner.inside
            while self.code[position := self._skip_space(position, owner.end)] != "}":
                member = Declaration(position, owner.namespaces, owner)
                self._read_one(member, owner.end)
                self._members[owner].append(member)
                position = member.end
        return self._members.get(owner, [])

    def _skip_space(self, position: int, end: int) -> int:
        return _SPACE_AND_ACCESS.match(self.code, position, end).end()  # type: ignore[union-attr]

    def _read_one(self, declaration: Declaration, end: int) -> bool:
        """Find its end and fill it in. False if it only opens a namespace."""
        code, position, depth = self.code, declaration.start, 0
        while mark := _PUNCTUATION.search(code, position, end):
            sign, position = mark[0], mark.end()
            if sign in "()":
                depth += 1 if sign == "(" else -1
            elif sign == "}":
                break
            elif depth:
                position = self._after_braces(position, end) if sign == "{" else position
            else:
                if not declaration.bodies:
                    _set_head(declaration, code[declaration.start : mark.start()])
                declaration.end = position
                if sign == ";":
                    return True
                if not declaration.bodies and self._opens_namespace(declaration):
                    return False
                declaration.end = position = self._read_braces(declaration, position, end)
                if self._ends_without_semicolon(declaration, end):
                    return True
        raise CannotTrim(
            f"no end to `{' '.join(code[declaration.start : declaration.start + 60].split())}`"
        )

    def _opens_namespace(self, declaration: Declaration) -> bool:
        match = _NAMESPACE.fullmatch(declaration.head)
        if match:
            path = declaration.namespaces
            for words in map(str.split, f"{match[1] or ''}{match[2] or ''}".split("::")):
                if words[:1] == ["inline"]:  # and stays so where it is opened again
                    self._inline.add((*path, words[-1]))
                elif words and (*path, words[0]) not in self._inline:
                    path = (*path, words[0])
            self._open.append(path)
        return bool(match)

    def _read_braces(self, declaration: Declaration, position: int, end: int) -> int:
        declaration.bodies += 1
        if declaration.bodies == 1 and _TYPE_WITH_BODY.match(declaration.head):
            outline = without_brackets(declaration.head)
            named = _CLASS.match(outline)
            if named and _AFTER_CLASS_NAME.fullmatch(outline, named.end()):
                declaration.class_name, declaration.inside = named[1], position
        return self._after_braces(position, end)

    def _after_braces(self, position: int, end: int) -> int:
        depth = 1
        for brace in _BRACE.finditer(self.code, position, end):
            depth += 1 if brace[0] == "{" else -1
            if not depth:
                return brace.end()
        raise CannotTrim("a header opens a brace that it does not close")

    def _ends_without_semicolon(self, declaration: Declaration, end: int) -> bool:
        """Were those braces a function's body?"""
        following = _NEXT.match(self.code, declaration.end, end)[1]  # type: ignore[index]
        head = declaration.head
        if following == "catch" or not (following in "}[~:_" or following.isalpha()):
            return False
        if (
            declaration.class_name
            or "(" not in head
            or ("requires" in head and _REQUIRES.search(head))
        ):
            return False
        return "operator" in head or not _ASSIGNMENT.match(without_brackets(head))


def _set_head(declaration: Declaration, head: str) -> None:
    while template := _TEMPLATE.match(head):
        close = _after_angles(head, template.end())
        declaration.parameters = (declaration.parameters or "") + head[template.end() : close - 1]
        head = head[close:]
    while attribute := _ATTRIBUTE.search(head):
        end = attribute.end()
        if attribute[0][0] != "[":
            end = after_parentheses(head, end)
        declaration.attributes += head[attribute.start() : end]
        head = f"{head[: attribute.start()]} {head[end:]}"
    declaration.head = head.lstrip()


def after_parentheses(text: str, position: int) -> int:
    """`position` is that of the opening one."""
    depth = 0
    for mark in _PARENTHESIS.finditer(text, position):
        depth += 1 if mark[0] == "(" else -1
        if not depth:
            return mark.end()
    return len(text)


def _after_angles(text: str, position: int) -> int:
    """`position` is after the opening one. The text's end if that was a less-than sign."""
    angles, parentheses = 1, 0
    for mark in _ANGLE_OR_PARENTHESIS.finditer(text, position):
        if mark[0] in "()":
            parentheses += 1 if mark[0] == "(" else -1
        elif not parentheses and mark[0] in "<>":
            angles += 1 if mark[0] == "<" else -1
            if not angles:
                return mark.end()
    return len(text)


def without_brackets(text: str) -> str:
    """Empty every outermost `<...>` and `(...)`."""
    kept, position = [], 0
    while mark := _OPENING.search(text, position):
        is_angle = mark[0] == "<"
        kept += [text[position : mark.start()], "<>" if is_angle else "()"]
        position = (
            _after_angles(text, mark.end()) if is_angle else after_parentheses(text, mark.start())
        )
    return "".join([*kept, text[position:]])
