"""A tree's repairs as changes to its files, after which it builds without cudabuild."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from .._core.files import Table
from .._runtime.repair.memory import Lesson
from .._runtime.repair.missing_headers import find_in_library
from .._runtime.repair.rules import Rule, edit, for_missing_header
from .._runtime.repair.sources import OwnFiles, added_headers
from .._toolchain.model import Toolchain
from .build_scripts import build_scripts, repair_script
from .repairs import code_files, found_by_scan, rule_table

# Without a failed compile to tell, these are the names that most often lack their header.
_LIKELY_MISSED = {
    r"(?:std::)?u?int(?:8|16|32|64|ptr)_t": "cstdint",
    r"(?:FLT|DBL)_(?:MAX|MIN|EPSILON)": "cfloat",
}
_USES_TORCH = re.compile(r'#\s*include\s*[<"](torch|ATen|c10)/')
_USES_CCCL = re.compile(r'#\s*include\s*[<"](thrust|cub)/')
_SOURCES = (".cu", ".cpp", ".cc", ".cxx")


def repaired_files(
    folder: Path, toolchain: Toolchain, lessons: Sequence[Lesson], include_dirs: Sequence[str]
) -> dict[Path, str]:
    """Give the text of each file that changes or is new. `lessons`: of earlier builds."""
    texts = dict(code_files(folder))
    learnt = {lesson.rule for lesson in lessons}
    table = rule_table(toolchain)
    every = [Rule.from_dict(row) for row in table]
    scanned = found_by_scan(folder, toolchain)
    flags = [rule.flag for rule in every if rule.flag and rule.name in {*learnt, *scanned}]
    rules = [rule for rule in every if not rule.flag and (rule.is_certain or rule.name in learnt)]
    rules += [for_missing_header(lesson.name, lesson.header) for lesson in lessons if lesson.header]

    folders = sorted({str(parent) for path in texts for parent in list(path.parents)[:3]})
    wanted: dict[str, list[Rule]] = {}
    for source in (path for path in texts if path.suffix in _SOURCES):
        files = OwnFiles([str(source)], folders, view="/nonexistent")
        code = "\n".join(files.codes.values())
        likely = (
            [] if lessons else [*_likely_rules(code, table), *_likely_headers(code, include_dirs)]
        )
        fitting = [rule for rule in (*rules, *likely) if files.files_for(rule)]
        for name in files.texts:
            known = wanted.setdefault(name, [])
            known += [rule for rule in fitting if rule not in known]
    changed = {}
    for path, text in texts.items():
        repaired, used = edit(text, wanted.get(str(path), ()), keep_line_numbers=False)
        if used:
            changed[path] = repaired
            changed |= {Path(name): one for name, one in added_headers(str(path), used).items()}
    specific = max((lesson.specific for lesson in lessons), default=0)
    if any(_USES_CCCL.search(text) for text in texts.values()) and _has_cccl_3(toolchain):
        flags.append("-std=c++17")
    for path, text in build_scripts(folder):
        changed[path] = repair_script(path, text, toolchain, flags, specific)
    return changed


def _has_cccl_3(toolchain: Toolchain) -> bool:
    return toolchain.cuda is not None and toolchain.cuda.version >= (13,)


def _likely_rules(code: str, table: Sequence[Table]) -> Iterator[Rule]:
    for row in table:
        if row["is_likely"] and ("torch" not in row["likely"] or _USES_TORCH.search(code)):
            yield Rule.from_dict(row)


def _likely_headers(code: str, include_dirs: Sequence[str]) -> Iterator[Rule]:
    if not (_USES_TORCH.search(code) or re.search(r"#\s*include\s*<stdint\.h>", code)):
        for pattern, header in _LIKELY_MISSED.items():
            for name in sorted(set(re.findall(rf"\b{pattern}\b", code))):
                yield for_missing_header(name, header)
    for space, name in sorted(set(re.findall(r"\b(thrust)::(\w+)\b(?!::)", code))):
        if found := find_in_library(space, name, include_dirs):
            yield for_missing_header(f"{space}::{name}", found)


def as_diff(changed: Mapping[Path, str], top: Path) -> bytes:
    """Give what `git apply` takes in `top`."""
    lines = []
    # git apply changes no file through a link.
    real = {path.resolve(): text for path, text in changed.items()}
    for path, text in sorted(item for item in real.items() if item[0].is_relative_to(top)):
        name = str(path.relative_to(top)).encode("utf-8", "surrogateescape").decode("latin-1")
        old = path.read_bytes().decode("latin-1") if path.exists() else ""
        old_name = f"a/{name}" if path.exists() else "/dev/null"
        end = "\t" if " " in name else ""
        for line in difflib.unified_diff(
            _lines(old), _lines(text), old_name + end, f"b/{name}{end}"
        ):
            lines.append(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n")
    return "".join(lines).encode("latin-1")


def _lines(text: str) -> list[str]:
    """Not `splitlines`, which also breaks at a form feed and at bytes of UTF-8."""
    return re.findall(r"[^\n]*\n|[^\n]+", text)
