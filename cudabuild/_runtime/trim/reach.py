"""Follow the names that kept code spells, to all declarations that a lookup of them could find."""

from __future__ import annotations

import re

from .declarations import Declaration, Splitter, without_brackets
from .functions import method_name
from .namespaces import Namespaces, is_namespace_statement, words_after_namespace
from .shapes import Shape, Shapes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection, Hashable, Iterable

    from .namespaces import Path, Scope

_CHAIN = re.compile(
    r"(?:(?<!\.)\.|(?<=[\w\]])(?<!const)(?<!noexcept)(?<!mutable)->|::\s*)?"
    r"[A-Za-z_]\w*(?:\s*::\s*(?:template\s+)?\w+)*"
    r"(?:\s*(?:<|\((?!\))))?"
)
_WORD = re.compile(r"\w+")
# The language looks these up by itself: for ranges, structured bindings and coroutines.
_IMPLIED = (
    "begin( end( get( std::tuple_size std::tuple_element std::coroutine_traits await_ready"
    " await_suspend await_resume await_transform get_return_object initial_suspend final_suspend"
    " return_void return_value yield_value unhandled_exception"
    " get_return_object_on_allocation_failure"
)
# All that the standard library looks up by its arguments' namespaces, besides C's own functions.
_CUSTOMISED = frozenset(
    "swap begin end rbegin rend size get make_error_code make_error_condition iter_move iter_swap"
    " strong_order weak_order partial_order from_stream real imag conj norm arg polar proj".split()
)


class Reach:
    """Each declaration waits for facts, and keeping one makes more of them true.

    A fact is: a name is spelt at all; it is looked up in a namespace; a namespace is searched;
    a type exists.
    """

    def __init__(self, source: Splitter, pinned: Collection[int]) -> None:
        """`pinned`: the positions of declarations that stay whatever their shape."""
        self.kept: set[Declaration] = set()
        self._code, self._members, declarations = source.code, source.members, source.found
        self._pinned = pinned
        self._shapes = Shapes(source)
        self._namespaces = Namespaces(declarations)
        self._facts: set[Hashable] = set()
        self._waiting: dict[Hashable, list[tuple[Declaration, Shape | None, list[Hashable]]]] = {}
        self._ready: list[tuple[Declaration, Shape | None, list[Hashable]]] = []
        self._homes: dict[str, set[Path]] = {}  # the namespaces that declare each name
        self._followed: set[tuple[str, Scope]] = set()
        self._outside_namespaces: set[str] = set()
        self._methods: dict[Declaration, set[str]] = {}
        self._scopes: dict[Declaration, Scope] = {}
        for declaration in declarations:
            if is_namespace_statement(declaration):
                self.kept.add(declaration)
            else:
                self._offer(declaration)
        self.add_outside(_IMPLIED)

    def add_outside(self, code: str, is_standard: bool = False) -> None:
        """Take in the next stretch of code that is not torch's."""
        words = set(_WORD.findall(code))
        self._learn(("type", word) for word in words)
        if is_standard:
            self._learn(words)
            self._learn(("called", name) for name in words & _CUSTOMISED)
            self._learn((name, ()) for name in words)
        else:
            self._outside_namespaces |= words_after_namespace(code)
            scope = self._namespaces.widen(self._namespaces.inside(()), self._outside_namespaces)
            self._spell(code, scope, self._outside_namespaces)

    def settle(self) -> None:
        while self._ready:
            waiter = declaration, shape, needs = self._ready.pop()
            lacking = next((fact for fact in needs if fact not in self._facts), None)
            if lacking is None:
                self._keep(declaration, shape)
            else:
                self._waiting.setdefault(lacking, []).append(waiter)

    def _offer(self, declaration: Declaration) -> None:
        shape = None if declaration.start in self._pinned else self._shapes.of(declaration)
        if shape is None:
            self._ready.append((declaration, None, []))
            return
        name, path = shape.name, declaration.namespaces
        types: list[Hashable] = [("type", *one) for one in shape.types]
        if declaration.owner or shape.is_qualified or path[:1] == ("std",):
            self._ready.append((declaration, shape, [name, *types] if name else types))
        elif not name:
            self._ready.append((declaration, shape, [("searched", path), *types]))
        else:
            self._homes.setdefault(name, set()).add(path)
            self._ready.append((declaration, shape, [(name, path), *types]))
            if shape.is_callable:
                by_argument = [("called", name), ("searched", path), *types]
                self._ready.append((declaration, shape, by_argument))

    def _keep(self, declaration: Declaration, shape: Shape | None) -> None:
        if declaration in self.kept:
            return
        self.kept.add(declaration)
        if declaration.class_name or (shape and shape.is_type):
            name = declaration.class_name or (shape and shape.name)
            self._learn([("type", name), ("type", name, declaration.namespaces)])
        members = self._members(declaration)
        parts, position = [], declaration.start
        for member in members:
            parts.append(self._code[position : member.start])
            position = member.end
        text = " ".join([*parts, self._code[position : declaration.end]])
        scope, own = self._scope_of(declaration, shape), words_after_namespace(text)
        if own:
            scope = self._namespaces.widen(scope, own)
        self._scopes[declaration] = scope
        if members:
            self._methods[declaration] = set(map(method_name, members))
        owner = None if "using " in text else declaration.owner  # `using a::f;` undoes the hiding
        self._spell(text, scope, own, self._methods[owner] if owner else ())
        for member in members:
            self._offer(member)

    def _scope_of(self, declaration: Declaration, shape: Shape | None) -> Scope:
        if declaration.owner:
            return self._scopes[declaration.owner]
        scope = self._namespaces.inside(declaration.namespaces)
        if shape and not shape.is_qualified:
            return scope
        qualifiers = re.findall(r"(\w+)\s*::", without_brackets(declaration.head))
        return self._namespaces.widen(scope, qualifiers)

    def _spell(
        self,
        code: str,
        scope: Scope,
        own_namespaces: Collection[str],
        methods: Collection[str] = (),
    ) -> None:
        """`own_namespaces`: names by which this code may lead to any namespace in its scope.

        `methods`: those of its class, which hide all other functions of their names.
        """
        if ("", scope) not in self._followed:
            self._followed.add(("", scope))
            self._learn(("searched", path) for path in scope)
        for chain in set(_CHAIN.findall(code)):
            if chain.rstrip(" (") in methods:
                self._learn([chain.rstrip(" (")])
            elif own_namespaces or (chain, scope) not in self._followed:
                self._followed.add((chain, scope))
                self._follow(chain, scope, own_namespaces)

    def _follow(self, chain: str, scope: Scope, own_namespaces: Collection[str]) -> None:
        """A chain is `a::b::c`, with a `.` or `->` before it and a `(` or `<` after it."""
        names = [name for name in _WORD.findall(chain) if name != "template"]
        self._learn(names)
        is_bare = len(names) == 1 and chain[0] not in ".-:"
        if is_bare and chain[-1] in "(<":
            self._learn([("called", names[0])])
        searched = frozenset() if chain[0] in ".-" and len(names) == 1 else scope
        has_gap = bool(re.search(r"\s::", chain))  # as in `return ::name`
        for name in names:
            self._learn((name, path) for path in self._homes.get(name, set()) & searched)
            is_namespace = self._namespaces.may_name(name)
            searched = self._namespaces.after(name, searched) if is_namespace else frozenset()
            if name != names[-1]:
                self._learn(("searched", path) for path in searched)
            if has_gap or (name in own_namespaces and name != "std"):
                searched |= scope

    def _learn(self, facts: Iterable[Hashable]) -> None:
        for fact in facts:
            if fact not in self._facts:
                self._facts.add(fact)
                self._ready += self._waiting.pop(fact, ())
