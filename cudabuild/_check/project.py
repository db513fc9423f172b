"""Faults of the thing to be built."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path

from .._core.fix import Fix
from .._knowledge import table
from .._model import ERROR, WARNING, Finding
from .._survey.command import option_value
from .._survey.programs import entries
from .._survey.source import files_in
from .._textfile import peek
from .._versions import Version, dotted, numbers
from .scope import Scope
from .toolchain_fixes import get_nccl_net_header

_CODE = {".c", ".cc", ".cpp", ".cxx", ".cu", ".cuh", ".h", ".hpp", ".inc", ".inl", ".pyx"}
_SCRIPTS = {".py", ".bzl", ".tpl", ".cmake", ".txt", ".sh", ".mk"}
_COMMENTS = re.compile(r'"(?:\\.|[^"\\\n])*"|(//[^\n]*|/\*.*?\*/)', re.DOTALL)
_VERSION_TEST = re.compile(r"(CUDA\w*|CUSPARSE|CUB|THRUST|CCCL)\w*_VER|CUDACC_VER")
_VERSIONED_SONAME = re.compile(r"lib(?:cudart|cublas|cublasLt|nvrtc)\.so\.(\d+)[\d.]*")
_MOST_FINDINGS = 200


def check(scope: Scope) -> Iterator[Finding]:
    situation = scope.situation
    for item in situation.request.wanted:
        recipe = situation.recipes.named(item.name)
        is_from_index = not item.location and not situation.request.has("--no-index")
        if recipe and recipe.source and is_from_index and _is_subject(scope, recipe.name):
            fix = _from_source(situation.command.argv, item.text, recipe.source)
            message = f"the package index does not have this {recipe.name}; its source is in git"
            message += " (the index's package of that name is unrelated)" if recipe.markers else ""
            yield Finding("wrong-package", ERROR, message, fix)
    if situation.command.verb == "configure":
        yield from _nccl_net_header(scope)


def _from_source(argv: tuple[str, ...], requirement: str, source: str) -> Fix:
    if requirement not in argv:
        return Fix.advice(f"in the requirements file, write {source} in place of {requirement}")
    return Fix.again(command=[source if word == requirement else word for word in argv])


def _is_subject(scope: Scope, name: str) -> bool:
    return any(subject.name == name for subject in scope.subjects)


def _needs_nccl_net(script: Path) -> bool:
    """aws-ofi-nccl up to 1.4 includes it without looking for it, and fails only in make."""
    text = peek(script)
    if re.search(r"(check_header\w*|for ac_header in) .*\bnccl_net\.h", text):
        return True
    headers = script.parent.glob("include/*.h") if "--with-nccl" in text else ()
    return any(re.search(r"#\s*include\s*[<\"]nccl_net\.h", peek(header)) for header in headers)


def _nccl_net_header(scope: Scope) -> Iterator[Finding]:
    situation = scope.situation
    script = situation.cwd / situation.command.argv[0]
    if "--help" in situation.command.argv or not _needs_nccl_net(script):
        return
    nccl = scope.toolchain.components.get("nccl")
    named = option_value(situation.command.arguments, "--with-nccl")
    folders = [Path(named, "include")] if named else [nccl.include] if nccl else []
    flags = " ".join([*situation.command.arguments, situation.environ.get("CPPFLAGS", "")])
    folders += map(Path, [*entries("CPATH", situation.environ), *re.findall(r"-I(\S+)", flags)])
    if any((folder / "nccl_net.h").exists() for folder in folders):
        return
    if not any(path.name == "nccl_net.h" for path in files_in(script.parent)):
        message = "this version needs nccl_net.h, which only NCCL's source tree has"
        fix = get_nccl_net_header(situation.cwd, situation.environ)
        yield Finding("nccl-net-missing", ERROR, message, fix)


def removed_apis(folder: Path, cuda: Version) -> Iterator[Finding]:
    """Uses of what this toolkit no longer has, outside comments and tests of its version."""
    gone = [row for row in table("removed")["api"] if numbers(row["removed"]) <= cuda]
    rules = [(re.compile(rf"\b(?:{row['pattern']})\b"), row) for row in gone]
    count = 0
    for path in files_in(folder):
        if path.suffix not in _CODE | _SCRIPTS or count >= _MOST_FINDINGS:
            continue
        text = peek(path)
        present = [(pattern, row) for pattern, row in rules if pattern.search(text)]
        if not present and not _VERSIONED_SONAME.search(text):
            continue
        for number, line in _live_lines(text, is_code=path.suffix in _CODE):
            hits = [
                (f"{match[0]} was removed in CUDA {row['removed']}", f"use {row['use']}")
                for pattern, row in present
                if (match := pattern.search(line))
            ]
            soname = _VERSIONED_SONAME.search(line)
            if soname and int(soname[1]) < cuda[0]:
                hits.append((f"CUDA {dotted(cuda)} has no {soname[0]}", f"use .so.{cuda[0]}"))
            for message, fix in hits:
                count += 1
                # Only the build knows whether it compiles this file.
                yield Finding(
                    "removed-api", WARNING, f"{path}:{number}: {message}", Fix.advice(fix)
                )


def _live_lines(text: str, is_code: bool) -> Iterator[tuple[int, str]]:
    if is_code:
        text = _COMMENTS.sub(lambda m: "\n" * m[0].count("\n") if m[1] else m[0], text)
    guards: list[bool] = []
    for number, line in enumerate(text.split("\n"), 1):
        directive = re.match(r"\s*#\s*(if|elif|endif)", line) if is_code else None
        if directive and directive[1] == "if":
            guards.append(bool(_VERSION_TEST.search(line)) or line.split() == ["#if", "0"])
        elif directive and directive[1] == "endif":
            guards = guards[:-1]
        elif not any(guards) and (is_code or not line.lstrip().startswith("#")):
            yield number, line
