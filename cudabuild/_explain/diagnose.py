"""Find a log's first real error, its cause and the fix."""

from __future__ import annotations

import io
import re
from collections.abc import Iterable
from pathlib import Path
from typing import IO, NamedTuple

from .._check.scope import Scope
from .._core.fix import Fix
from .._model import ERROR, WARNING, Finding
from . import reader, signatures
from .remedies import Failure, choose_fix
from .signatures import Signature

_REAL_ERROR = re.compile(
    r"\berror( #[\w-]+)?\s*:|\bfatal\s*:|\b\w*(Error|Exception): |CMake Error|undefined reference"
    r"|Segmentation fault|\*\*\* .*Stop\.|ERROR: |: not found$|command not found"
)
# What a wrapper says when the thing inside it has failed.
_ECHO = re.compile(
    r"subprocess-exited-with-error|CalledProcessError|Error compiling objects|Error building ext"
    r"|failed with exit (code|status)|returned non-zero exit status"
    r"|[Ff]ailed (building|to build)|ld returned \d|Could not build"
    r"|metadata-generation-failed|failed-wheel-build|[wW]arning|dependency resolver|^cudabuild: "
)
_ERROR_WORDS = ("error", "fatal", "undefined reference", "segmentation", "***", "not found")
_LINES_PER_WORD = 2000  # in one block
_LONGEST_SHOWN = 400
_MOST_FINDINGS = 3


class Hit(NamedTuple):
    place: tuple[int, int]
    line: str
    signature: Signature
    groups: dict[str, str]


class _Scan:
    def __init__(self, known: list[Signature]) -> None:
        self.hits: dict[int, Hit] = {}
        self.first_error: tuple[tuple[int, int], str] | None = None
        self.last_echo = ""
        self.cudabuild_spoke = False
        self._known = known
        self._needs_met: set[int] = set()

    def read(self, number: int, text: str) -> None:
        lowered = text.encode("ascii", "replace").lower().decode()  # keeps every position
        found: dict[str, list[tuple[int, str]]] = {}
        self.cudabuild_spoke |= text.startswith("cudabuild: ") or "\ncudabuild: " in text

        def candidates(words: Iterable[str]) -> list[tuple[int, str]]:
            for word in set(words) - found.keys():
                found[word] = (
                    list(reader.lines_with(word, text, lowered, _LINES_PER_WORD))
                    if word
                    else _all_lines(text)
                )
            return sorted({pair for word in words for pair in found[word]})

        for index, signature in enumerate(self._known):
            if index in self.hits and not signature.needs:
                continue
            for start, line in candidates(signature.words or ("",)):
                match = signature.pattern.search(line)
                if (
                    match
                    and not (index in self._needs_met and index in self.hits)
                    and not line.startswith("cudabuild: ")
                ):
                    self.hits[index] = Hit((number, start), line, signature, match.groupdict(""))
                    if not signature.needs:  # else the last one before the failure is to blame
                        break
            if signature.needs and index not in self._needs_met and self._is_met(index, text):
                self._needs_met.add(index)
        for start, line in candidates(_ERROR_WORDS) if self.first_error is None else []:
            if _REAL_ERROR.search(line) and not _ECHO.search(line):
                self.first_error = (number, start), line
                break
            self.last_echo = line if _REAL_ERROR.search(line) else self.last_echo

    def _is_met(self, index: int, text: str) -> bool:
        needs = self._known[index].needs
        return needs is not None and needs.search(text) is not None

    def ranked(self) -> list[Hit]:
        """Best first: strong before weak, then by place, then by order in the data."""
        valid = [
            (hit.signature.weak, hit.place, index, hit)
            for index, hit in self.hits.items()
            if not hit.signature.needs or index in self._needs_met
        ]
        by_place: dict[tuple[int, int], Hit] = {}
        for *_, hit in sorted(valid, key=lambda entry: entry[:3]):
            by_place.setdefault(hit.place, hit)
        by_code: dict[str, Hit] = {}
        for hit in by_place.values():
            by_code.setdefault(hit.signature.code, hit)
        return list(by_code.values())


def _all_lines(text: str) -> list[tuple[int, str]]:
    return [(match.start(), match[0].strip()[:3000]) for match in re.finditer(r"[^\n]+", text)]


def diagnose(stream: IO[bytes], scope: Scope, is_behind_cudabuild: bool = False) -> list[Finding]:
    """The first finding is the cause. There is always one."""
    scan = _Scan(signatures.load(scope.situation.config.data_dirs))
    for number, text in enumerate(reader.without_repeats(reader.blocks(stream))):
        scan.read(number, text)
    hits = scan.ranked()[:_MOST_FINDINGS]
    first = scan.first_error
    # A weak sign is often harmless noise: it does not explain a compiler's error.
    is_compile_error = first is not None and re.search(r"[:(]\d+\)?: (fatal )?error", first[1])
    if hits and not (
        hits[0].signature.weak and is_compile_error and first and first[1] != hits[0].line
    ):
        is_behind = (
            is_behind_cudabuild or scan.cudabuild_spoke or bool(scope.situation.command.argv)
        )
        return [
            _finding(hit, WARNING if index else ERROR, scope, is_behind)
            for index, hit in enumerate(hits)
        ]
    line = first[1] if first else scan.last_echo
    if not line:
        return [
            Finding(
                "unknown",
                WARNING,
                "no error was found in the log",
                Fix.advice("check that it is the right log"),
            )
        ]
    message = f"the cause is unknown\n  first error: {line[:_LONGEST_SHOWN]}"
    return [
        Finding(
            "unknown",
            ERROR,
            message,
            Fix.advice(
                "read the log from that line on; `cudabuild doctor --probe` tests the tools"
            ),
        )
    ]


def diagnose_text(text: str, scope: Scope) -> list[Finding]:
    return diagnose(io.BytesIO(text.encode(errors="replace")), scope)


def diagnose_configure(path: Path, scope: Scope) -> list[Finding]:
    """config.log is full of probes that may fail: only the last before the end counts."""
    last_probe: list[str] = []
    failed_probe: list[str] = []
    with path.open("rb") as stream:
        for line in (line for text in reader.blocks(stream) for line in text.split("\n")):
            if re.match(r"configure:\d+: checking ", line):
                last_probe = []
            elif re.match(r"configure:\d+: error: (?!in `)", line):
                return diagnose_text("\n".join([*failed_probe, line]), scope)
            elif _REAL_ERROR.search(line) or "cannot find -l" in line:
                last_probe = failed_probe = [*last_probe[-20:], line]
    return diagnose_text("", scope)


def _finding(hit: Hit, severity: str, scope: Scope, is_behind_cudabuild: bool) -> Finding:
    signature, groups = hit.signature, hit.groups
    failure = Failure(signature, groups, scope, is_behind_cudabuild)

    def fill(template: str) -> str:
        return re.sub(r"\{(\w+)\}", lambda match: groups.get(match[1], match[0]), template)

    message, kind = fill(signature.message).replace(" ()", ""), failure.component
    if groups.get("header") == "nccl_net.h":
        message += ": only NCCL's source tree has it, not a binary NCCL"
    elif (
        kind and signature.code != "cccl-moved" and (groups.get("header") or groups.get("library"))
    ):
        message += f"; it is part of {kind.title}"
        if kind.in_toolkit and groups.get("header"):
            message += ", so this CUDA toolkit is incomplete"
    message += f"\n  first error: {hit.line[:_LONGEST_SHOWN]}"
    return Finding(signature.code, severity, message, choose_fix(failure, fill(signature.fix)))
