"""What a declaration declares, and so how other code could reach it.

Only a declaration of a shape that is known here may be dropped. Any other is kept.
"""

from __future__ import annotations

import re

from . import functions
from .classes import Classes, declared_type
from .declarations import Declaration, Splitter, without_brackets
from .regions import CannotTrim

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from .classes import Type

_VARIABLE = re.compile(
    r"[\w\s:<>*&]*?[\w>*&]\s*(?<![\w:])(\w+)\s*(?:<>\s*)?(?:\[\w*\]\s*)*(?:=(?!=)[^,]*)?", re.DOTALL
)
_OTHER_NAME = re.compile(
    r"\s*(?:(?:using|concept)\s+(\w+)\s*=.*|using\s+(?:\w*\s*::\s*)+(\w+)\s*"
    r"|typedef\b[\w\s:<>*&]*\b(\w+)\s*)",
    re.DOTALL,
)
_FIRST_ARGUMENT = re.compile(r"\s*<\s*(?:const\s+)?((?:\w*\s*::\s*)*\w+)\s*[,<>]")
_ACTING_ATTRIBUTE = re.compile(
    r"(?:\(\(|,|gnu::)\s*_*(?:used|constructor|destructor|section|alias|global|retain)_*\s*[(),\]]"
)
_FRIEND_CLASS = re.compile(r"friend\s+(?:class|struct)\s+((?:\w*::)*\w+)\s*(?:<>\s*)?")
_WORD = re.compile(r"\w+")
_HARMLESS_CALL = re.compile(r"\bsizeof\b|\w+_cast\s*<[^<>]*>")


class Shape:
    """A declaration is needed once its name is looked up, and all of `types` exist."""

    __slots__ = ("is_callable", "is_qualified", "is_type", "name", "types")

    def __init__(
        self,
        name: str = "",
        types: Sequence[Type] = (),
        is_callable: bool = False,
        is_qualified: bool = False,
        is_type: bool = False,
    ) -> None:
        self.name = name  # empty for one that is found unnamed, as an operator is
        self.types = types
        self.is_callable = is_callable  # so an argument's namespace may lead to it
        self.is_qualified = is_qualified  # it belongs to another scope than the one it stands in
        self.is_type = is_type


class Shapes:
    def __init__(self, source: Splitter) -> None:
        self._code = source.code
        self._members = source.members
        self._classes = Classes(source)

    def of(self, declaration: Declaration) -> Shape | None:
        """None if it must be kept, since it may act even where nobody names it."""
        shape = self._of_member(declaration) if declaration.owner else self._of_free(declaration)
        if shape and _ACTING_ATTRIBUTE.search(declaration.attributes):
            return None
        return shape

    def _of_member(self, member: Declaration) -> Shape | None:
        """A plain method can go. One that overrides unsaid has the name of one that is kept."""
        if member.head.startswith("friend"):
            friend = _FRIEND_CLASS.fullmatch(without_brackets(member.head))
            return Shape(types=self._classes.resolve(member, [friend[1]])) if friend else None
        if member.bodies > 1 or functions.VIRTUAL.search(member.head):
            return None
        name = functions.method_name(member)
        return Shape(name) if name else None

    def _of_free(self, declaration: Declaration) -> Shape | None:
        head = declaration.head
        if name := declaration.class_name:
            is_quiet = self._ends_at_brace(declaration) and not self._has_static_work(declaration)
            return self._of_type(declaration, name) if is_quiet else None
        if not head.strip():
            return None if declaration.bodies or declaration.parameters is not None else Shape()
        if re.match(r"\s*(?:static_assert|extern\s+template)\b", head):
            return Shape(types=self._classes.resolve(declaration, re.findall(r"[\w:]+", head)))
        if "operator" in head and (operator := functions.OPERATOR.search(head)):
            return self._of_operator(declaration, _WORD.findall(operator["owner"]))
        outline = without_brackets(head)
        name = declared_type(outline)
        if name or re.match(r"\s*enum\b", head):
            if declaration.bodies and not self._ends_at_brace(declaration):
                return None
            return self._of_type(declaration, name) if name else Shape()
        if named := _OTHER_NAME.fullmatch(outline):
            if named[3] and declaration.bodies:
                return None
            return Shape(named[1] or named[2] or named[3], is_callable=bool(named[2]))
        if "(" in head and (function := functions.read_function(head)):
            return self._of_function(declaration, function)
        return self._of_variable(declaration, outline)

    def _of_type(self, declaration: Declaration, name: str) -> Shape:
        qualifier = re.match(r"\w+\s+\w+\s*(?:<>\s*)?::", without_brackets(declaration.head))
        types = self._specialised_for(declaration, name)
        return Shape(name, types, is_qualified=bool(qualifier), is_type=True)

    def _of_function(self, declaration: Declaration, function: re.Match[str]) -> Shape | None:
        name, owner = function["name"], _WORD.findall(function["owner"])
        if not functions.is_quiet(declaration):
            return None
        if not function["type"].strip():  # a constructor, a destructor or a deduction guide
            is_guide = not owner and function["tail"].lstrip().startswith("->")
            if not (is_guide or owner[-1:] == [name.lstrip("~")]):
                return None
            return Shape(
                types=self._classes.owner(declaration, owner or [name]), is_qualified=not is_guide
            )
        is_unsure = functions.may_be_variable(declaration, name, self._classes.type_names)
        if is_unsure or declaration.bodies > 1:
            return None
        types = [
            *self._classes.owner(declaration, owner),
            *self._specialised_for(declaration, name),
        ]
        return Shape(name, types, is_callable=True, is_qualified=bool(owner))

    def _of_operator(self, declaration: Declaration, owner: list[str]) -> Shape | None:
        """It can be chosen only where there are values of its parameters' types."""
        head = declaration.head
        if not functions.is_quiet(declaration):
            return None
        if owner:
            return Shape(
                types=self._classes.owner(declaration, owner), is_qualified="using " not in head
            )
        spelt = functions.operand_types(head) - set(_WORD.findall(declaration.parameters or ""))
        exact = [one for one in spelt if not self._classes.converts(one)]
        return Shape(types=self._classes.resolve(declaration, exact))

    def _of_variable(self, declaration: Declaration, outline: str) -> Shape | None:
        variable = _VARIABLE.fullmatch(outline.replace("<>::", "_"))  # also a template's member
        if not variable or re.match(r"\s*template\b", outline):
            return None
        words = set(re.findall(r"(?:std::)?\w+", declaration.head.partition("=")[0]))
        value = self._code[declaration.start : declaration.end].partition("=")[2]
        if "constexpr" in words:
            is_quiet = True
        elif declaration.parameters:
            raise CannotTrim(f"a use of the template {variable[1]} may register something")
        elif "extern" in words:
            is_quiet = not (value or declaration.bodies)
        else:
            is_private = "static" in words or ("const" in words and "*" not in outline)
            calls = re.search(r"[\w>\]]\s*[({]|\bnew\b", _HARMLESS_CALL.sub("", value))
            is_quiet = bool(
                is_private and value and not calls and not any(map(self._classes.is_class, words))
            )
        is_alone = not declaration.bodies or self._ends_at_brace(declaration)
        return Shape(variable[1]) if is_quiet and is_alone and "<>::" not in outline else None

    def _specialised_for(self, declaration: Declaration, name: str) -> list[Type]:
        """`hash<Graph>` can be chosen only where there is a Graph."""
        if declaration.parameters is None:
            return []
        head = re.split(r"(?<!:):(?!:)", declaration.head)[0]  # without the base classes
        uses = [use.end() for use in _WORD.finditer(head) if use[0] == name]
        argument = _FIRST_ARGUMENT.match(head, uses[0]) if len(uses) == 1 else None
        if not argument or re.search(r">\s*::", head[uses[0] :]):
            return []
        is_parameter = argument[1] in _WORD.findall(declaration.parameters)
        return [] if is_parameter else self._classes.resolve(declaration, [argument[1]])

    def _has_static_work(self, declaration: Declaration, in_template: bool = False) -> bool:
        """Has the class a static member that it makes at the start?"""
        if self._code.find("inline", declaration.start, declaration.end) < 0:
            return False
        in_template = in_template or bool(declaration.parameters)
        for member in self._members(declaration):
            head = member.head
            if member.class_name and self._has_static_work(member, in_template):
                return True
            if "inline" in head and "static" in head and not re.search("constexpr|operator", head):
                if variable := _VARIABLE.fullmatch(without_brackets(head)):
                    if in_template or member.parameters:
                        raise CannotTrim(f"a use of {variable[1]} may register something")
                    return True
        return False

    def _ends_at_brace(self, declaration: Declaration) -> bool:
        """False for `struct A {} a;`."""
        before = self._code[max(declaration.start, declaration.end - 200) : declaration.end - 1]
        return declaration.bodies == 1 and before.rstrip().endswith("}")
