"""Which of torch's namespaces a lookup can search. Where in doubt, more of them."""

from __future__ import annotations

import re

from .declarations import Declaration

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection, Iterable

    Path = tuple[str, ...]
    Scope = frozenset[Path]

_STATEMENT = re.compile(r"namespace\b([^;{]*)")
_WORD = re.compile(r"\w+")


def words_after_namespace(code: str) -> set[str]:
    """Give the names in `using namespace a::b;`, `namespace a {` and `namespace a = b;`."""
    return set(_WORD.findall(" ".join(_STATEMENT.findall(code))))


def is_namespace_statement(declaration: Declaration) -> bool:
    return bool(re.match(r"(?:using\s+)?namespace\b", declaration.head))


class Namespaces:
    def __init__(self, declarations: list[Declaration]) -> None:
        paths = {one.namespaces for one in declarations}
        # By the namespace in which a name stands, and that name.
        self._meant: dict[tuple[Path, str], set[Path]] = {
            (path[:depth], name): {path[: depth + 1]}
            for path in paths
            for depth, name in enumerate(path)
        }
        self._used_by: dict[Path, set[Path]] = {}
        self._inside: dict[Path, Scope] = {}
        for statement in filter(is_namespace_statement, declarations):
            keyword, second, *words = _WORD.findall(statement.head)
            meant = self.inside(statement.namespaces)
            for word in words:
                meant = self.after(word, meant)
            if keyword == "using":
                self._used_by.setdefault(statement.namespaces, set()).update(meant)
            else:
                self._meant.setdefault((statement.namespaces, second), set()).update(meant)
            self._inside.clear()
        self._names = {name for _, name in self._meant}

    def after(self, name: str, scope: Scope) -> Scope:
        """Give those that `name::` searches, where `name` is looked up in the scope."""
        return self._with_used(path for one in scope for path in self._meant.get((one, name), ()))

    def may_name(self, name: str) -> bool:
        return name in self._names

    def inside(self, path: Path) -> Scope:
        """Give those that a bare name searches, in code of that namespace."""
        if path not in self._inside:
            self._inside[path] = self._with_used(path[:depth] for depth in range(len(path) + 1))
        return self._inside[path]

    def widen(self, scope: Scope, names: Collection[str]) -> Scope:
        """Add those that code may have opened or used by these names, in any order."""
        known = self._names.intersection(names)
        while not (more := scope.union(*(self.after(name, scope) for name in known))) <= scope:
            scope = more.union(*map(self.inside, more))
        return scope

    def _with_used(self, paths: Iterable[Path]) -> Scope:
        found, waiting = set(), list(paths)
        while waiting:
            if (path := waiting.pop()) not in found:
                found.add(path)
                waiting += self._used_by.get(path, ())
        return frozenset(found)
