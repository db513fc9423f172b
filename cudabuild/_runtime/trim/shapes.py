"""What a declaration declares, and so how other code could reach it.

Only a declaration of a shape that is known here may be dropped. Any other is kept.
"""

from __future__ import annotations

import re

from .declarations import Declaration, Splitter, after_parentheses, without_brackets
from .regions import CannotTrim

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Sequence

    Type = tuple[str] | tuple[str, tuple[str, ...]]  # a name, and its namespaces if they are known

_SPECIFIERS = re.compile(
    r'" +"|\b(?:static|inline|__inline__|__inline|extern|const|constexpr|consteval|volatile'
    r"|explicit|typename|__extension__)\b"
)
_BUILT_IN = "void|bool|char|short|int|long|float|double|unsigned|signed|auto"
_NO_FUNCTIONS = {*_BUILT_IN.split("|"), "decltype", "__typeof__", "asm"}
_QUALIFIER = r"(?P<owner>(?:\w+\s*(?:<>)?\s*::\s*)*)"
_FUNCTION = re.compile(
    rf"(?P<type>[\w\s:<>*&]*?(?:decltype\s*\(\)[\w\s:<>*&]*?)?)(?<![\w~]){_QUALIFIER}"
    r"(?P<name>~?\w+)\s*(?:<>\s*)?\(\)"
    r"(?P<tail>(?:[\s&]|noexcept(?:\s*\(\))?|=\s*(?:delete|default))*(?:->[\w\s:<>*&()]+)?"
    r"|\s*(?:noexcept\s*)?:(?!:).*)",
    re.DOTALL,
)
_OPERATOR = re.compile(rf"{_QUALIFIER}\boperator\b")
_VARIABLE = re.compile(
    r"[\w\s:<>*&]*?[\w>*&]\s*(?<![\w:])(\w+)\s*(?:<>\s*)?(?:\[\w*\]\s*)*(?:=(?!=)[^,]*)?", re.DOTALL
)
_OTHER_NAME = re.compile(
    r"\s*(?:(?:using|concept)\s+(\w+)\s*=.*|using\s+(?:\w*\s*::\s*)+(\w+)\s*"
    r"|typedef\b[\w\s:<>*&]*\b(\w+)\s*)",
    re.DOTALL,
)
_DECLARED_TYPE = re.compile(
    r"\s*(?:(?:class|struct|union)\s+(\w+)\s*(?:<>\s*)?|enum\s+(?:class|struct)\s+(\w+)[\w\s:]*)"
)
_SURE_PARAMETER = re.compile(
    rf"(?:^|,)\s*(?:(?:const|{_BUILT_IN})\b(?!\s*\()|[\w:]+(?:<>)?(?:\s+\w|\s*[&*]+\s*(?:,|$)))"
)
_PARAMETER_TYPE = re.compile(r"\s*(?:const\s+)?((?:\w+::)*\w+)(?:<>)?[\s&*]*\w*\s*(?:,|$)")
_FIRST_ARGUMENT = re.compile(r"\s*<\s*(?:const\s+)?((?:\w*\s*::\s*)*\w+)\s*[,<>]")
_ACTING_ATTRIBUTE = re.compile(
    r"(?:\(\(|,|gnu::)\s*_*(?:used|constructor|destructor|section|alias|global|retain)_*\s*[(),\]]"
)
_FRIEND_CLASS = re.compile(r"friend\s+(?:class|struct)\s+((?:\w*::)*\w+)\s*(?:<>\s*)?")
_CALL = re.compile(r"\b(\w+)\s*\(")
_WORD = re.compile(r"\w+")
_VIRTUAL = re.compile(r"\b(?:virtual|override|final)\b|=\s*0\s*$")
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
        self._members, declarations = source.members, source.found
        self._code = code = source.code
        aliases = set(re.findall(r"using\s+(?:[\w:]*::)?(\w+)\s*[=;]", code))
        aliases.update(re.findall(r"\w+", " ".join(re.findall(r"typedef\b[^;]*;", code))))
        self._classes: dict[str, list[Declaration]] = {}
        for one in declarations:
            self._classes.setdefault(one.class_name, []).append(one)
        self._classes.pop("", None)
        self._places = {
            (one.class_name or _declared_type(one.head), one.namespaces) for one in declarations
        }
        self._places -= {("", one.namespaces) for one in declarations}
        declared = {name for name, _ in self._places}
        self._types = declared - aliases  # no value is of such a type unless it is kept
        self._type_names = declared | aliases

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
            return Shape(types=self._resolve(member, [friend[1]])) if friend else None
        name = "" if member.bodies > 1 or _VIRTUAL.search(member.head) else method_name(member)
        return Shape(name) if name else None

    def _of_free(self, declaration: Declaration) -> Shape | None:
        head = declaration.head
        if name := declaration.class_name:
            is_quiet = self._ends_at_brace(declaration) and not self._has_static_work(declaration)
            return self._of_type(declaration, name) if is_quiet else None
        if not head.strip():
            return None if declaration.bodies or declaration.parameters is not None else Shape()
        if re.match(r"\s*(?:static_assert|extern\s+template)\b", head):
            return Shape(types=self._resolve(declaration, re.findall(r"[\w:]+", head)))
        if "operator" in head and (operator := _OPERATOR.search(head)):
            return self._of_operator(declaration, re.findall(r"\w+", operator["owner"]))
        outline = without_brackets(head)
        name = _declared_type(outline)
        if name or re.match(r"\s*enum\b", head):
            if declaration.bodies and not self._ends_at_brace(declaration):
                return None
            return self._of_type(declaration, name) if name else Shape()
        if named := _OTHER_NAME.fullmatch(outline):
            if named[3] and declaration.bodies:
                return None
            return Shape(named[1] or named[2] or named[3], is_callable=bool(named[2]))
        if "(" in head and (function := _function(head)):
            return self._of_function(declaration, function)
        return self._of_variable(declaration, outline)

    def _of_type(self, declaration: Declaration, name: str) -> Shape:
        is_qualified = bool(
            re.match(r"\w+\s+\w+\s*(?:<>\s*)?::", without_brackets(declaration.head))
        )
        types = self._specialised_for(declaration, name)
        return Shape(name, types, is_qualified=is_qualified, is_type=True)

    def _of_function(self, declaration: Declaration, function: re.Match[str]) -> Shape | None:
        name, owner = function["name"], re.findall(r"\w+", function["owner"])
        if not _is_quiet(declaration):
            return None
        if not function["type"].strip():  # a constructor, a destructor or a deduction guide
            is_guide = not owner and function["tail"].lstrip().startswith("->")
            if not (is_guide or owner[-1:] == [name.lstrip("~")]):
                return None
            return Shape(types=self._owner(declaration, owner or [name]), is_qualified=not is_guide)
        if declaration.bodies > 1 or not (
            declaration.bodies or self._is_function(declaration, name)
        ):
            return None
        types = [*self._owner(declaration, owner), *self._specialised_for(declaration, name)]
        return Shape(name, types, is_callable=True, is_qualified=bool(owner))

    def _is_function(self, declaration: Declaration, name: str) -> bool:
        """`Registrar entry(name);` reads like one, and is a variable that is made at the start."""
        head = declaration.head
        if declaration.parameters is not None or re.search(r"\bconstexpr\b", head):
            return True  # or a variable that does nothing
        opening = next((call for call in _CALL.finditer(head) if call[1] == name), None)
        if not opening:
            return False
        listed = without_brackets(_inside_parentheses(head, opening.end() - 1))
        first = _PARAMETER_TYPE.match(listed)
        if not listed.strip() or (first and first[1].rpartition(":")[2] in self._type_names):
            return True
        if re.search(r"\bvoid\s*$", head[: opening.start()]):
            return True
        may_be_value = re.search(r"[\[{]|\bnew\b", listed.partition("=")[0])
        return not may_be_value and bool(_SURE_PARAMETER.search(listed))

    def _of_operator(self, declaration: Declaration, owner: list[str]) -> Shape | None:
        """It can be chosen only where there are values of its parameters' types."""
        head = declaration.head
        if not _is_quiet(declaration):
            return None
        if owner:
            return Shape(types=self._owner(declaration, owner), is_qualified="using " not in head)
        listed = without_brackets(_inside_parentheses(head, head.find("(", head.index("operator"))))
        types = {found[1] for one in listed.split(",") if (found := _PARAMETER_TYPE.match(one))}
        own = re.findall(r"\w+", declaration.parameters or "")
        exact = [
            one for one in types if one not in own and not self._converts(one.rpartition(":")[2])
        ]
        return Shape(types=self._resolve(declaration, exact))

    def _of_variable(self, declaration: Declaration, outline: str) -> Shape | None:
        variable = _VARIABLE.fullmatch(outline.replace("<>::", "_"))  # also a template's member
        if not variable or declaration.bodies > 1 or re.match(r"\s*template\b", outline):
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
            is_quiet = bool(is_private and value and not calls and not words & self._classes.keys())
        return Shape(variable[1]) if is_quiet and "<>::" not in outline else None

    def _specialised_for(self, declaration: Declaration, name: str) -> list[Type]:
        """`hash<Graph>` can be chosen only where there is a Graph."""
        if declaration.parameters is None:
            return []
        head = re.split(r"(?<!:):(?!:)", declaration.head)[0]  # without the base classes
        uses = [use.end() for use in _WORD.finditer(head) if use[0] == name]
        argument = _FIRST_ARGUMENT.match(head, uses[0]) if len(uses) == 1 else None
        if not argument or re.search(r">\s*::", head[uses[0] :]):
            return []
        is_parameter = argument[1] in re.findall(r"\w+", declaration.parameters)
        return [] if is_parameter else self._resolve(declaration, [argument[1]])

    def _owner(self, declaration: Declaration, qualifiers: list[str]) -> list[Type]:
        """A member that is defined outside its class goes with the class."""
        return self._resolve(declaration, qualifiers[:1]) or self._resolve(
            declaration, ["::".join(qualifiers)]
        )

    def _resolve(self, declaration: Declaration, spellings: Iterable[str]) -> list[Type]:
        """Give those that surely mean a class or an enum of torch's, and no alias."""
        types: list[Type] = []
        for spelling in spellings:
            *qualifiers, name = re.findall(r"\w+", spelling) or [""]
            if qualifiers and self._is_nested(name, qualifiers[-1]):
                name = qualifiers.pop()
            places = ((*declaration.namespaces, *qualifiers), tuple(qualifiers or ["?"]))
            if place := next((one for one in places if (name, one) in self._places), None):
                types.append((name, place))
            elif name in self._types:
                types.append((name,))
        return types

    def _members_of(self, name: str) -> list[Declaration]:
        return [member for one in self._classes.get(name, ()) for member in self._members(one)]

    def _is_nested(self, name: str, outer: str) -> bool:
        return any(member.class_name == name for member in self._members_of(outer))

    def _converts(self, name: str) -> bool:
        """May a value of another type become one of this class unasked?"""
        for head in (member.head for member in self._members_of(name)):
            if head.startswith("using") and "=" not in head:  # it may inherit constructors
                return True
            call = _CALL.search(head) if name in head and "explicit " not in head else None
            if (
                call
                and call[1] == name
                and not re.match(rf"\s*(?:\)|(?:const )?{name}\b)", head[call.end() :])
            ):
                return True
        return False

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


def method_name(member: Declaration) -> str:
    """Empty for any other member, and for a constructor, a destructor or an operator."""
    if "(" not in member.head or re.search(r"\b(?:friend|operator|using|typedef)\b", member.head):
        return ""
    function = _function(_VIRTUAL.sub(" ", member.head))
    is_method = function and function["type"].strip() and not function["owner"]
    return function["name"] if function and is_method else ""


def _declared_type(outline: str) -> str:
    match = _DECLARED_TYPE.fullmatch(outline)
    return match[1] or match[2] if match else ""


def _function(head: str) -> re.Match[str] | None:
    match = _FUNCTION.fullmatch(_SPECIFIERS.sub(" ", without_brackets(head)))
    if not match or match["name"] in _NO_FUNCTIONS:
        return None
    return None if match["type"].rstrip().endswith(":") else match


def _inside_parentheses(text: str, opening: int) -> str:
    return text[opening + 1 : after_parentheses(text, opening) - 1]


def _is_quiet(function: Declaration) -> bool:
    """Does it put nothing into the object unless it is used?"""
    if re.match(r"\s*template\b", function.head):  # an explicit instantiation
        return False
    is_defined = function.bodies or re.search(r"=\s*default\s*$", function.head)
    is_inline = re.search(r"\b(?:inline|__inline__|static|constexpr|consteval)\b", function.head)
    return bool(not is_defined or is_inline or (function.parameters or "").strip())
