"""What is known of the classes and enums that torch's headers declare."""

from __future__ import annotations

import re

from .declarations import Declaration, Splitter
from .functions import CALL

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

    Type = tuple[str] | tuple[str, tuple[str, ...]]  # a name, and its namespaces if they are known

_DECLARED_TYPE = re.compile(
    r"\s*(?:(?:class|struct|union)\s+(\w+)\s*(?:<>\s*)?|enum\s+(?:class|struct)\s+(\w+)[\w\s:]*)"
)


def declared_type(outline: str) -> str:
    """Give the name in `class A` or `enum class A : int`; nothing for any other head."""
    match = _DECLARED_TYPE.fullmatch(outline)
    return match[1] or match[2] if match else ""


class Classes:
    def __init__(self, source: Splitter) -> None:
        self._members = source.members
        self._definitions: dict[str, list[Declaration]] = {}
        self._places: set[tuple[str, tuple[str, ...]]] = set()
        for one in source.found:
            if one.class_name:
                self._definitions.setdefault(one.class_name, []).append(one)
            if name := one.class_name or declared_type(one.head):
                self._places.add((name, one.namespaces))
        aliases = set(re.findall(r"using\s+(?:[\w:]*::)?(\w+)\s*[=;]", source.code))
        aliases.update(re.findall(r"\w+", " ".join(re.findall(r"typedef\b[^;]*;", source.code))))
        declared = {name for name, _ in self._places}
        self._never_aliases = declared - aliases
        self.type_names = declared | aliases

    def is_class(self, name: str) -> bool:
        return name in self._definitions

    def resolve(self, user: Declaration, spellings: Iterable[str]) -> list[Type]:
        """Give those that surely mean a class or an enum, of which no value exists unnamed."""
        types: list[Type] = []
        for spelling in spellings:
            *qualifiers, name = re.findall(r"\w+", spelling) or [""]
            if qualifiers and any(m.class_name == name for m in self._members_of(qualifiers[-1])):
                name = qualifiers.pop()  # a nested class exists with its outer one
            places = [(*user.namespaces, *qualifiers), *([tuple(qualifiers)] if qualifiers else [])]
            known = [place for place in places if (name, place) in self._places]
            if known:
                types.append((name, known[0]))
            elif name in self._never_aliases:
                types.append((name,))
        return types

    def owner(self, member: Declaration, qualifiers: list[str]) -> list[Type]:
        """Give the class of a member that is defined outside it."""
        outermost = self.resolve(member, qualifiers[:1])
        return outermost or self.resolve(member, ["::".join(qualifiers)])

    def converts(self, spelling: str) -> bool:
        """May a value of another type become one of this class unasked?"""
        name = spelling.rpartition(":")[2]
        for head in (member.head for member in self._members_of(name)):
            if head.startswith("using") and "=" not in head:  # it may inherit constructors
                return True
            call = CALL.search(head) if name in head and "explicit " not in head else None
            if call and call[1] == name:
                is_default_or_copy = re.match(rf"\s*(?:\)|(?:const )?{name}\b)", head[call.end() :])
                if not is_default_or_copy:
                    return True
        return False

    def _members_of(self, name: str) -> list[Declaration]:
        return [member for one in self._definitions.get(name, ()) for member in self._members(one)]
