"""A compile's own files, and the folder of repaired copies that the compiler reads instead."""

from __future__ import annotations

import hashlib
import os
import re
import time

from .rules import Rule, applies, edit, only_code

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping, Sequence

_INCLUDE = re.compile(r"^[ \t]*#[ \t]*include[ \t]*([<\"])([^>\"\n]+)", re.MULTILINE)
_COMPUTED_INCLUDE = re.compile(r"^[ \t]*#[ \t]*include[ \t]+\w", re.MULTILINE)
_SETTLING_SECONDS = 0.1  # the object cache keeps nothing whose source is as new as its compile
_NOT_OWN = re.compile(r"/torch/include(/|$)|/include/python\d|^/usr/(local/)?include(/|$)")


def read_source(path: str) -> str:
    with open(path, encoding="latin-1", newline="") as file:
        return file.read()


class OwnFiles:
    """Sources, and what they include that is not the system's, CUDA's, torch's or Python's."""

    def __init__(self, sources: Sequence[str], include_dirs: Sequence[str], view: str) -> None:
        folders = map(os.path.abspath, include_dirs)
        self._folders = [f for f in folders if not _NOT_OWN.search(f) and not f.startswith(view)]
        self.texts: dict[str, str] = {}
        self.codes: dict[str, str] = {}
        self.searched: set[str] = set()
        self._reached = {source: self._read_from(source) for source in sources}

    def _read_from(self, source: str) -> set[str]:
        reached, waiting = set(), [os.path.abspath(source)]
        while waiting:
            path = waiting.pop()
            if path not in self.texts:
                self.texts[path] = read_source(path)
                self.codes[path] = only_code(self.texts[path])
            if path not in reached:
                reached.add(path)
                waiting += self._included_by(path)
        return reached

    def files_for(self, rule: Rule) -> set[str]:
        """Give the files of each source that the rule fits. The headers that we add are C++."""
        return {
            path
            for source, paths in self._reached.items()
            if not (rule.include and source.endswith(".c"))
            and applies(rule, (self.codes[path] for path in paths))
            for path in paths
        }

    def _included_by(self, path: str) -> Iterable[str]:
        for quote, name in _INCLUDE.findall(self.codes[path]):
            folders = [os.path.dirname(path), *self._folders] if quote == '"' else self._folders
            for folder in folders:
                if os.path.isfile(found := os.path.normpath(os.path.join(folder, name))):
                    self.searched.add(folder)
                    yield found
                    break

    @property
    def checksum(self) -> str:
        return hashlib.sha256(ascii(sorted(self.texts.values())).encode()).hexdigest()[:20]

    def with_computed_includes(self) -> list[str]:
        """Give the folders of the files that include what a macro names."""
        paths = (path for path, code in self.codes.items() if _COMPUTED_INCLUDE.search(code))
        return list(dict.fromkeys(map(os.path.dirname, paths)))

    def repair(self, rules: Iterable[Rule]) -> tuple[dict[str, str], list[Rule]]:
        """Give the text of each file that changes or is new, and the rules that did something."""
        places = [(rule, self.files_for(rule)) for rule in rules]
        changed: dict[str, str] = {}
        used = [rule for rule, paths in places if rule.flag and paths]
        for path, text in self.texts.items():
            fitting = [rule for rule, paths in places if path in paths]
            repaired, its_rules = edit(text, fitting, keep_line_numbers=True)
            if its_rules:
                changed |= {path: repaired, **added_headers(path, its_rules)}
                used += [rule for rule in its_rules if rule not in used]
        return changed, used


def added_headers(path: str, rules: Iterable[Rule]) -> dict[str, str]:
    """Our headers lie beside the file that includes them, so that no search path has to change."""
    folder = os.path.dirname(path)
    return {f"{folder}/{name}": text for rule in rules for name, text in rule.headers.items()}


class Copies:
    """All of a compile's own files, since one that includes a changed one must find the copy.

    The folder is named by its content alone, so that two checkouts share it and its objects.
    """

    def __init__(self, texts: Mapping[str, str], searched: Iterable[str], store: str) -> None:
        """`searched`: the include folders through which some of the files were found."""
        self._top = os.path.commonpath([*map(os.path.dirname, texts), *searched]).rstrip("/")
        named = sorted((path[len(self._top) + 1 :], text) for path, text in texts.items())
        self.folder = os.path.join(store, hashlib.sha256(ascii(named).encode()).hexdigest()[:20])
        if not all(self._is_whole(name, text) for name, text in named):
            self._write(named)
            time.sleep(_SETTLING_SECONDS)
        os.utime(self.folder)  # pruning goes by the last use

    def of(self, path: str) -> str | None:
        """Give the copy of a file or folder, if there is one."""
        absolute = os.path.abspath(path)
        copy = self.folder + absolute[len(self._top) :]
        is_inside = (absolute + "/").startswith(self._top + "/")
        return copy if is_inside and os.path.exists(copy) else None

    def restore_names(self, text: str) -> str:
        return text.replace(self.folder, self._top)

    def _is_whole(self, name: str, text: str) -> bool:
        path = os.path.join(self.folder, name)
        return os.path.isfile(path) and read_source(path) == text

    def _write(self, named: list[tuple[str, str]]) -> None:
        for name, text in named:
            path = os.path.join(self.folder, name)
            if not self._is_whole(name, text):
                os.makedirs(os.path.dirname(path), exist_ok=True)
                partial = f"{self.folder}.{os.urandom(4).hex()}"
                with open(partial, "w", encoding="latin-1", newline="") as file:
                    file.write(text)
                os.replace(partial, path)
