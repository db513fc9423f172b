"""A tree's repairs as changes to its files, after which it builds without cudabuild."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from .._core.files import files_in
from .._runtime.repair.memory import Lesson
from .._runtime.repair.missing_headers import find_in_library
from .._runtime.repair.rules import Rule, applies, edit, for_missing_header
from .._runtime.repair.sources import OwnFiles, added_headers
from .._toolchain.model import Toolchain
from .repairs import code_files, found_by_scan, rule_table

# Without a failed compile to tell, these are the names that most often lack their header.
_LIKELY_MISSED = {
    r"(?:std::)?u?int(?:8|16|32|64|ptr)_t": "cstdint",
    r"(?:FLT|DBL)_(?:MAX|MIN|EPSILON)": "cfloat",
}
_APPENDS_FLAG = 'os.environ["NVCC_APPEND_FLAGS"] = os.getenv("NVCC_APPEND_FLAGS", "") + " {}"'
_SOURCES = (".cu", ".cpp", ".cc", ".cxx")


def repaired_files(
    folder: Path, toolchain: Toolchain, lessons: Sequence[Lesson], include_dirs: Sequence[str]
) -> dict[Path, str]:
    """Give the text of each file that changes or is new. `lessons`: of earlier builds."""
    texts = dict(code_files(folder))
    learnt = {lesson.rule for lesson in lessons}
    every = [Rule.from_dict(row) for row in rule_table(toolchain)]
    scanned = found_by_scan(folder, toolchain)
    flags = [rule.flag for rule in every if rule.flag and rule.name in {*learnt, *scanned}]
    rules = [rule for rule in every if not rule.flag and (rule.is_certain or rule.name in learnt)]
    rules += [for_missing_header(lesson.name, lesson.header) for lesson in lessons if lesson.header]

    folders = sorted({str(parent) for path in texts for parent in list(path.parents)[:3]})
    wanted: dict[str, list[Rule]] = {}
    for source in (path for path in texts if path.suffix in _SOURCES):
        files = OwnFiles(str(source), folders, view="/nonexistent")
        codes = list(files.codes.values())
        likely = [] if lessons else list(_likely_headers("\n".join(codes), include_dirs))
        fitting = [rule for rule in (*rules, *likely) if applies(rule, codes)]
        for name in files.texts:
            known = wanted.setdefault(name, [])
            known += [rule for rule in fitting if rule not in known]
    changed = {}
    for path, text in texts.items():
        repaired, used = edit(text, wanted.get(str(path), ()), keep_line_numbers=False)
        if used:
            changed[path] = repaired
            changed |= {Path(name): one for name, one in added_headers(str(path), used).items()}
    for path in (path for path in files_in(folder) if path.suffix == ".py"):
        text = path.read_bytes().decode("latin-1")
        if "cpp_extension" in text:
            specific = max((lesson.specific for lesson in lessons), default=0)
            changed[path] = _repair_script(
                text, path.name == "setup.py", toolchain, flags, specific
            )
    return changed


def _likely_headers(code: str, include_dirs: Sequence[str]) -> Iterator[Rule]:
    if not re.search(r"#\s*include\s*[<\"](torch|ATen|c10)/|#\s*include\s*<stdint\.h>", code):
        for pattern, header in _LIKELY_MISSED.items():
            for name in sorted(set(re.findall(rf"\b{pattern}\b", code))):
                yield for_missing_header(name, header)
    for space, name in sorted(set(re.findall(r"\b(thrust)::(\w+)\b(?!::)", code))):
        if found := find_in_library(space, name, include_dirs):
            yield for_missing_header(f"{space}::{name}", found)


def _repair_script(
    text: str, is_setup: bool, toolchain: Toolchain, flags: Sequence[str], specific: int
) -> str:
    archs, torch, nvcc = toolchain.architectures.archs, toolchain.torch, toolchain.nvcc
    listed = ";".join(arch.for_torch for arch in archs)
    if torch and torch.standard:
        least = torch.standard
        text = re.sub(r"(-std=\w+\+\+)(\d\d)", lambda m: f"{m[1]}{max(int(m[2]), least)}", text)
    if nvcc and archs:
        oldest, target = min(nvcc.architectures), archs[-1].compact
        text = re.sub(
            r"\b(compute_|sm_)(\d\d)\b",
            lambda match: match[1] + target if int(match[2]) < oldest else match[0],
            text,
        )
        text = re.sub(
            r"""os\.environ\[(['"]TORCH_CUDA_ARCH_LIST['"])\]\s*=\s*(['"])[^'"\n]*\2""",
            rf"os.environ.setdefault(\1, \g<2>{listed}\2)",
            text,
        )
    # From CUDA 12.9 on, -arch=sm_90a also makes PTX for plain compute_90.
    text = re.sub(r"-arch[= ]sm_(\d+a)\b", r"-gencode=arch=compute_\1,code=sm_\1", text)
    if not is_setup:
        return text
    text = text.replace("torch.cuda.is_available()", "(torch.version.cuda is not None)")
    settings = [_APPENDS_FLAG.format(flag) for flag in flags]
    if specific:
        settings.append(f'os.environ["TORCH_CUDA_ARCH_LIST"] = "{specific // 10}.{specific % 10}a"')
    elif listed and "TORCH_CUDA_ARCH_LIST" not in text and not re.search("-gencode|-arch", text):
        settings.append(f'os.environ.setdefault("TORCH_CUDA_ARCH_LIST", "{listed}")')
    return _before_first_import(text, ["import os", *settings]) if settings else text


def _before_first_import(script: str, lines: Sequence[str]) -> str:
    first = re.search(r"(?m)^(import |from (?!__future__))", script)
    position, ending = first.start() if first else 0, "\r\n" if "\r\n" in script else "\n"
    return script[:position] + "".join(line + ending for line in lines) + script[position:]


def as_diff(changed: Mapping[Path, str], top: Path) -> bytes:
    """Give what `git apply` takes in `top`."""
    lines = []
    for path, text in sorted(changed.items()):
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
