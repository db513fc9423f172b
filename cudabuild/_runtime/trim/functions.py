"""Read the head of a function's declaration."""

from __future__ import annotations

import re

from .declarations import Declaration, after_parentheses, without_brackets

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Container

CALL = re.compile(r"\b(\w+)\s*\(")
VIRTUAL = re.compile(r"\b(?:virtual|override|final)\b|=\s*0\s*$")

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
    r"|\s*(?:noexcept\s*)?:(?!:).*)",  # a constructor's initialisers
    re.DOTALL,
)
OPERATOR = re.compile(rf"{_QUALIFIER}\boperator\b")
_SURE_PARAMETER = re.compile(
    rf"(?:^|,)\s*(?:(?:const|{_BUILT_IN})\b(?!\s*\()|[\w:]+(?:<>)?(?:\s+\w|\s*[&*]+\s*(?:,|$)))"
)
_PARAMETER_TYPE = re.compile(r"\s*(?:const\s+)?((?:\w+::)*\w+)(?:<>)?[\s&*]*\w*\s*(?:,|$)")


def read_function(head: str) -> re.Match[str] | None:
    """The match has its result's `type`, its `owner`, its `name`, and the `tail` after `(...)`."""
    match = _FUNCTION.fullmatch(_SPECIFIERS.sub(" ", without_brackets(head)))
    if not match or match["name"] in _NO_FUNCTIONS:
        return None
    return None if match["type"].rstrip().endswith(":") else match


def method_name(member: Declaration) -> str:
    """Empty for any other member, and for a constructor, a destructor or an operator."""
    if "(" not in member.head or re.search(r"\b(?:friend|operator|using|typedef)\b", member.head):
        return ""
    function = read_function(VIRTUAL.sub(" ", member.head))
    return (
        function["name"] if function and function["type"].strip() and not function["owner"] else ""
    )


def is_quiet(function: Declaration) -> bool:
    """Does it put nothing into the object unless it is used?"""
    if re.match(r"\s*template\b", function.head):  # an explicit instantiation
        return False
    is_defined = function.bodies or re.search(r"=\s*default\s*$", function.head)
    is_inline = re.search(r"\b(?:inline|__inline__|static|constexpr|consteval)\b", function.head)
    return bool(not is_defined or is_inline or (function.parameters or "").strip())


def may_be_variable(declaration: Declaration, name: str, type_names: Container[str]) -> bool:
    """`Registrar entry(name);` reads like a function, and is made at the program's start."""
    head = declaration.head
    if declaration.bodies or declaration.parameters is not None or "constexpr " in head:
        return False  # or it is one that does nothing
    opening = next((call for call in CALL.finditer(head) if call[1] == name), None)
    if not opening:
        return True
    listed = _listed(head, opening.end() - 1)
    first = _PARAMETER_TYPE.match(listed)
    if not listed.strip() or (first and first[1].rpartition(":")[2] in type_names):
        return False
    if re.search(r"\bvoid\s*$", head[: opening.start()]):
        return False
    may_be_value = re.search(r"[\[{]|\bnew\b", listed.partition("=")[0])
    return bool(may_be_value) or not _SURE_PARAMETER.search(listed)


def operand_types(head: str) -> set[str]:
    """Give those of an operator's parameters that are spelt simply."""
    listed = _listed(head, head.find("(", head.index("operator")))
    return {found[1] for one in listed.split(",") if (found := _PARAMETER_TYPE.match(one))}


def _listed(head: str, opening: int) -> str:
    return without_brackets(head[opening + 1 : after_parentheses(head, opening) - 1])
