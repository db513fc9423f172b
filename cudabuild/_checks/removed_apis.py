"""A source tree's uses of what the toolkit or torch no longer has."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from .._core.data import load_table
from .._core.files import Table, files_in, read_start
from .._core.finding import ERROR, WARNING, Finding, Severity
from .._core.fix import Fix
from .._core.versions import Version, format_version, parse_version
from .._package.repairs import CODE_ENDINGS, rule_table
from .._runtime.repair.rules import Rule, applies, edit, only_code
from .._toolchain.model import Toolchain
from .fixes import Fixes

_SCRIPTS = {".py", ".bzl", ".tpl", ".cmake", ".txt", ".sh", ".mk", ".pyx"}
_VERSION_TEST = re.compile(
    r"(CUDA\w*|CUSPARSE|CUB|THRUST|CCCL|TORCH)\w*_VER|CUDACC_VER|__CUDA_ARCH__\s*(<|>=?\s*[7-9]\d\d)|HIP|ROCM"
)
_VERSIONED_SONAME = re.compile(r"lib(?:cudart|cublas|cublasLt|nvrtc)\.so\.(\d+)[\d.]*")
_MOST_FINDINGS = 200


class TreeScan:
    """One reading of a tree: the repairs that it will get, and what no repair can mend."""

    def __init__(
        self, folder: Path, toolchain: Toolchain, may_repair: bool, most_text: float
    ) -> None:
        """`most_text`: how many characters to read, after which the rest is left out."""
        torch = toolchain.torch
        self._cuda = toolchain.cuda.version if toolchain.cuda else torch.cuda if torch else ()
        self._torch = parse_version(torch.version) if torch else ()
        self._folder = folder
        self._texts: dict[Path, str] = {}
        for path in (path for path in files_in(folder) if path.suffix in CODE_ENDINGS | _SCRIPTS):
            self._texts[path] = read_start(path)
            most_text -= len(self._texts[path])
            if most_text < 0:
                break
        certain = [Rule.from_dict(row) for row in rule_table(toolchain) if row["is_certain"]]
        self._rules = certain if may_repair else []

    def expected_repairs(self) -> dict[str, list[Path]]:
        """Give the files for each repair that the versions in use make certain, by its words."""
        expected: dict[str, list[Path]] = {}
        for path, text in self._texts.items():
            likely = [rule for rule in self._rules if _has_any(rule.words, text)]
            likely = [rule for rule in likely if re.search(rule.scan or rule.find, text, re.M)]
            if likely and path.suffix in CODE_ENDINGS:
                code = "\n".join(line for _, line, _ in _live_lines(path, text))
                fitting = [rule for rule in likely if applies(rule, [code])]
                _, editing = edit(code, fitting, keep_line_numbers=False)
                for rule in (*editing, *(rule for rule in fitting if rule.flag)):
                    expected.setdefault(rule.says, []).append(path)
        return {says: list(dict.fromkeys(files)) for says, files in expected.items()}

    def check_removed(self, fixes: Fixes) -> Iterator[Finding]:
        """Uses of what is gone, outside comments and tests of the version."""
        rows = [row for row in load_table("removed")["api"] if self._is_gone(row)]
        patterns = [(re.compile(rf"\b(?:{row['pattern']})\b"), row) for row in rows]
        setup, count = read_start(self._folder / "setup.py"), 0
        for path, text in self._texts.items():
            present = [(pattern, row) for pattern, row in patterns if _has_any(row["words"], text)]
            present = [(pattern, row) for pattern, row in present if pattern.search(text)]
            if count >= _MOST_FINDINGS or not (present or _VERSIONED_SONAME.search(text)):
                continue
            # Of most files, only the build knows whether it reads them.
            is_built = path == self._folder / "setup.py" or _always_names(setup, path)
            for number, line, is_conditional in _live_lines(path, text):
                is_sure = is_built and not is_conditional
                for finding in self._check_line(line, present, is_sure, fixes):
                    count += 1
                    yield finding._replace(message=f"{path}:{number}: {finding.message}")

    def _is_gone(self, row: Table) -> bool:
        return parse_version(row["removed"]) <= (self._torch if "in_torch" in row else self._cuda)

    def _check_line(
        self,
        line: str,
        present: Sequence[tuple[re.Pattern[str], Table]],
        is_sure: bool,
        fixes: Fixes,
    ) -> Iterator[Finding]:
        for pattern, row in present:
            match = pattern.search(line)
            if match and not any(re.search(rule.find, line) for rule in self._rules):
                part = "torch" if "in_torch" in row else "CUDA"
                message = f"{match[0]} was removed in {part} {row['removed']}"
                severity: Severity = ERROR if is_sure and row.get("is_unmistakable") else WARNING
                yield Finding("removed-api", severity, message, older_toolchain(row, fixes))
        soname = _VERSIONED_SONAME.search(line)
        if soname and self._cuda and int(soname[1]) < self._cuda[0]:
            message = f"CUDA {format_version(self._cuda)} has no {soname[0]}"
            yield Finding("removed-api", WARNING, message, Fix.advice(f"use .so.{self._cuda[0]}"))


def older_toolchain(row: Table, fixes: Fixes) -> Fix:
    """Say what to write instead, and the newest torch and CUDA that would build it as it is."""
    if "in_torch" in row:
        return Fix.advice(f"use {row['use']}; or build it with torch {row['in_torch']}")
    removed: Version = parse_version(row["removed"])
    last = load_table("removed")["last_before"][row["removed"]]
    load = fixes.advisor.propose("cuda", lambda version: () < version < removed)
    commands = [f"module {' '.join(one.words)}" for one in load.module_commands] if load else []
    module = f" (`{'; '.join(commands)}`)" if commands else ""
    return Fix.advice(
        f"use {row['use']}; or build it with CUDA {last['cuda']}{module} and torch {last['torch']}"
    )


def _has_any(words: Sequence[str], text: str) -> bool:
    return any(word in text for word in words)


def _always_names(setup: str, path: Path) -> bool:
    """Does setup.py list this source, and have no condition that could leave it out?"""
    is_named = re.search(
        rf"[\"'/]{re.escape(path.name)}[\"']|\*{re.escape(path.suffix)}[\"']", setup
    )
    conditions = re.findall(r"(?m)^\s*if\b(.*)", setup)
    only_for_gpu = all(re.search(r"is_available|CUDA_HOME|__main__", one) for one in conditions)
    return bool(is_named) and only_for_gpu and path.suffix in (".cu", ".cpp", ".cc")


def _live_lines(path: Path, text: str) -> Iterator[tuple[int, str, bool]]:
    """Yield each line of code with its number, and whether it stands under any condition."""
    is_code = path.suffix in CODE_ENDINGS
    guards: list[bool] = []
    for number, line in enumerate((only_code(text) if is_code else text).split("\n"), 1):
        directive = re.match(r"\s*#\s*(if|elif|endif)", line) if is_code else None
        if directive and directive[1] == "if":
            guards.append(bool(_VERSION_TEST.search(line)) or line.split() == ["#if", "0"])
        elif directive and directive[1] == "endif":
            guards = guards[:-1]
        elif not any(guards) and (is_code or not line.lstrip().startswith("#")):
            yield number, line, bool(guards) if is_code else line[:1].isspace()
