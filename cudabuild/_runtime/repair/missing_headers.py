"""Find the header for a name that a compiler missed, among the headers that are installed."""

from __future__ import annotations

import glob
import os
import re

from ..execute.process import run_and_capture
from .rules import only_code
from .sources import read_source

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence

_QUOTED = r"[‘'\"`]{}[’'\"]"
_NAME, _SPACE = _QUOTED.format(r"(?P<name>\w+)"), _QUOTED.format(r"(?P<space>[\w:]+)")
_COMPLAINTS = [
    rf"namespace {_SPACE} has no member(?: class| template)? {_NAME}",  # nvcc
    rf"identifier {_NAME} is undefined",
    r"incomplete type \"(?:const )?(?P<space>std)::(?:__\w+::)?(?P<name>\w+)",
    rf"{_NAME} is not a member of {_SPACE}",  # gcc
    rf"{_NAME} in namespace {_SPACE} does not name",
    rf"error: {_NAME} (?:was not declared|does not name a type|has not been declared)",
    r"[‘'](?:const )?(?P<space>std)::(?P<name>\w+).*(?:incomplete type|has not been declared)",
    rf"no (?:member|type|template) named {_NAME} in namespace {_SPACE}",  # clang
    rf"(?:undeclared identifier|unknown type name) {_NAME}",
]
# By namespace, its public headers, best first.
_LIBRARIES = {
    "thrust": ("thrust/*.h", "thrust/iterator/*.h", "thrust/random/*.h", "thrust/system/cuda/*.h"),
    "cub": ("cub/device/*.cuh", "cub/block/*.cuh", "cub/warp/*.cuh", "cub/*.cuh", "cub/*/*.cuh"),
    "at::cuda": ("ATen/cuda/*.h", "c10/cuda/*.h"),
    "c10::cuda": ("c10/cuda/*.h",),
}
# Which function such a name means depends on the header: abs(0.5) is 0 with <cstdlib> alone.
_AMBIGUOUS = ("abs", "div", "swap", "move", "remove", "get", "min", "max")
_DEPRECATED = ("ccomplex", "ciso646", "cstdalign", "cstdbool", "ctgmath", "execution")
_MOST_NAMES, _MOST_PROBES = 12, 5


def missed_names(diagnostics: str) -> list[str]:
    """Give each name that the compiler did not know, with its namespace."""
    names: dict[str, None] = {}
    for match in (match for pattern in _COMPLAINTS for match in re.finditer(pattern, diagnostics)):
        space = re.sub(r"::(THRUST|CUB|_V)_\w+", "", match.groupdict().get("space") or "")
        names[f"{space}::{match['name']}" if space else match["name"]] = None
    return list(names)[:_MOST_NAMES]


class HeaderFinder:
    def __init__(self, compiler: str, include_dirs: Sequence[str], environ: dict[str, str]) -> None:
        self._compiler = compiler
        self._include_dirs = include_dirs
        self._environ = environ

    def find(self, name: str, code: str) -> str | None:
        """`code`: that which uses the name."""
        space, _, last = name.rpartition("::")
        if space in _LIBRARIES:
            return find_in_library(space, last, self._include_dirs)
        if space == "std":
            return (
                None if last in ("abs", "div") else self._find_standard(last, "*", f"std::{last}")
            )
        is_called = re.search(rf"\b{last}\s*\(", code)
        # Any other word is more likely a variable of the user's own that is missing.
        if (
            not space
            and last not in _AMBIGUOUS
            and (last.isupper() or last[-2:] == "_t" or is_called)
        ):
            return self._find_standard(last, "c*", f"::{last}")
        return None

    def _find_standard(self, name: str, pattern: str, qualified: str) -> str | None:
        """Ask the compiler about the smallest headers that mention the name."""
        folders = self._standard_folders()
        library = next((f for f in folders if os.path.exists(f"{f}/cstddef")), None)
        if library is None:
            return None
        graph, sizes = _IncludeGraph(folders), {}
        for header in map(os.path.basename, glob.glob(f"{glob.escape(library)}/{pattern}")):
            is_public = "." not in header and header not in _DEPRECATED
            is_of_c = os.path.isfile(f"{library}/{header}") and graph.locate(f"{header[1:]}.h")
            if is_public and (pattern == "*" or is_of_c):
                texts = graph.reached_from(header)
                if any(name in text and re.search(rf"\b{name}\b", text) for text in texts):
                    sizes[header] = sum(map(len, texts))
        test = f"#ifndef {name}\nusing {qualified};\n#endif\n"
        by_size = sorted(sizes, key=lambda header: (header != name, sizes[header]))
        for header in by_size[:_MOST_PROBES]:
            # Only <math.h> puts the overloads for float beside C's functions for double.
            spelt = "math.h" if header == "cmath" and pattern != "*" else header
            if self._run(["-fsyntax-only", "-include", spelt], test)[0] == 0:
                return spelt
        return None

    def _standard_folders(self) -> list[str]:
        listing = self._run(["-E", "-v"], "")[1].partition("#include <...>")[2]
        return re.findall(r"^ (/.*)", listing.partition("End of search")[0], re.MULTILINE)

    def _run(self, words: list[str], text: str) -> tuple[int, str]:
        import tempfile

        with tempfile.NamedTemporaryFile("w", suffix=".cpp") as file:
            file.write(text)
            file.flush()
            argv = [self._compiler, "-std=c++17", *words, file.name]
            outcome = run_and_capture(argv, {**self._environ, "LC_ALL": "C"})
        return outcome.status, os.fsdecode(outcome.stderr)


class _IncludeGraph:
    def __init__(self, folders: list[str]) -> None:
        self._folders = folders
        self._read: dict[str, tuple[str, list[str]]] = {}

    def locate(self, name: str) -> list[str]:
        """Give every file of the name, as #include_next reaches the later ones too."""
        return list(filter(os.path.isfile, (f"{folder}/{name}" for folder in self._folders)))

    def reached_from(self, header: str) -> list[str]:
        seen, waiting = {header}, [header]
        while waiting:
            name = waiting.pop()
            if name not in self._read:
                text = re.sub(
                    r"(?s)/\*.*?\*/|//[^\n]*", "", "".join(map(read_source, self.locate(name)))
                )
                self._read[name] = text, re.findall(r"#\s*include\s*<([^>]+)>", text)
            new = set(self._read[name][1]) - seen
            seen |= new
            waiting += new
        return [self._read[name][0] for name in seen]


def find_in_library(space: str, name: str, include_dirs: Sequence[str]) -> str | None:
    """Give the public header of Thrust, CUB or torch that declares a name."""
    declarations = [
        rf"\b(?:struct|class|using|enum)\s+(?:[A-Z0-9_]+\s+)?{name}\s*[:{{=<]",
        rf"^[^\n=(.#]*?(?<!return)(?<!::)(?:^|[\w>*&]\s+){name}\s*[(;=]",
    ]
    headers = list(_public_headers(space, include_dirs))
    named = [header for header in headers if re.search(rf"/{name}\.\w+$", header[0])]
    codes = [(header, read_source(path)) for header, path in (*named, *headers)]
    codes = [(header, only_code(text)) for header, text in codes if name in text]
    if named:
        return named[0][0]
    for declaration in declarations:
        for header, code in codes:
            if re.search(declaration, code, re.MULTILINE):
                return header
    return None


def _public_headers(space: str, include_dirs: Sequence[str]) -> Iterator[tuple[str, str]]:
    for pattern in _LIBRARIES[space]:
        for folder in include_dirs:
            paths = sorted(glob.glob(f"{glob.escape(folder)}/{pattern}"), key=lambda p: (len(p), p))
            yield from ((path[len(folder) + 1 :], path) for path in paths if "detail/" not in path)
