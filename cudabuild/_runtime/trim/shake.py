"""Keep what the other code can reach, and blank the rest."""

from __future__ import annotations

import re

from .declarations import Declaration, Splitter
from .reach import Reach
from .regions import STANDARD_LIBRARY, TORCH, CannotTrim, find_regions, only_code

# These belong to the statement or the function after them, and go with it.
_ATTACHED_PRAGMA = re.compile(
    r"#pragma (?:unroll|nounroll|omp (?:parallel|for|simd|atomic|critical|barrier)|GCC unroll"
    r"|GCC ivdep|nv_exec_check_disable|hd_warning_disable)"
)
_PRAGMA_BEFORE_FUNCTION = re.compile(
    r"#pragma (?:nv_exec_check_disable|hd_warning_disable|omp declare)[^\n]*"
)
_CODE_IN_PRAGMA = re.compile(r"\n#pragma (?:omp|unroll|GCC unroll) ([^\n]*)")
_LAUNCH = re.compile(r"<<<(?<!operator<<<)")
_NOT_SPACE = re.compile(r"\S|$")


def trim(text: str, torch_folder: str) -> str:
    """Give preprocessed C++ without torch's unused declarations. Raises CannotTrim."""
    text = "\n" + text
    regions = find_regions(text, torch_folder)
    if all(origin != TORCH for origin, _, _ in regions):
        return text[1:]
    code = only_code(text)
    splitter, outside = Splitter(code), []
    for origin, start, end in regions:
        if origin == TORCH:
            if _LAUNCH.search(code, start, end):
                raise CannotTrim("one of torch's plain headers launches a kernel")
            splitter.read(start, end)
        elif code[start:end].strip():
            if splitter.is_in_namespace:
                raise CannotTrim("one of torch's namespaces holds other code")
            outside.append((code[start:end], origin == STANDARD_LIBRARY))
    pragmas = _PRAGMA_BEFORE_FUNCTION.finditer(text)
    pinned = {after.start() for one in pragmas if (after := _NOT_SPACE.search(code, one.end()))}
    reach = Reach(splitter, pinned)
    for stretch, is_standard in outside:
        reach.add_outside(stretch, is_standard)
    reach.add_outside(" ".join(_CODE_IN_PRAGMA.findall(text)))
    reach.settle()
    parts, position = [], 1
    for one in _dropped(splitter.found, reach.kept, splitter):
        parts += [text[position : one.start], _blank(text[one.start : one.end])]
        position = one.end
    return "".join([*parts, text[position:]])


def _dropped(
    declarations: list[Declaration], kept: set[Declaration], source: Splitter
) -> list[Declaration]:
    found = []
    for declaration in declarations:
        found += (
            _dropped(source.members(declaration), kept, source)
            if declaration in kept
            else [declaration]
        )
    return found


def _blank(text: str) -> str:
    """Leave the lines and the directives, so that all else keeps its place."""
    if "\n#" not in text:
        return "\n" * text.count("\n")
    return "".join(
        f"\n{line}" if line[:1] == "#" and not _ATTACHED_PRAGMA.match(line) else "\n"
        for line in text.split("\n")[1:]
    )
