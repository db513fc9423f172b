"""Give a log's first real error, its cause and the fix."""

from __future__ import annotations

import io
import re
from collections.abc import Sequence
from pathlib import Path
from typing import IO, NamedTuple

from ..._core.files import read_start
from ..._core.finding import ERROR, WARNING, Finding, Severity
from ..._core.fix import Fix
from . import reader, signatures
from .remedies import Circumstances, Failure, choose_fix
from .scan import REAL_ERROR, Hit, Scan

_LONGEST_SHOWN = 400
_MOST_FINDINGS = 3
_INLINE_SOURCES = ("main.cpp", "cuda.cu")
_PLACE = re.compile(r"(?P<file>[^:()]+\.\w+)[:(](?P<line>\d+)(\)|:\d+)?: (fatal )?error")
# Headers of others, and sources that an installer or nvcc has put in a temporary folder.
_NOT_THE_PROJECTS = re.compile(r"^/.*/include/|-packages/|/pip-\w+-|/(sdists|git)-v\d|tmpxft_")


class Diagnoser(NamedTuple):
    data_dirs: Sequence[Path]
    circumstances: Circumstances
    is_behind_cudabuild: bool  # the log is known to be of a build that it ran

    def diagnose(self, stream: IO[bytes]) -> list[Finding]:
        """The first finding is the cause. There is always one."""
        scan = Scan(signatures.load(self.data_dirs))
        for number, text in enumerate(reader.without_repeats(reader.blocks(stream))):
            scan.read(number, text)
        hits = scan.ranked()[:_MOST_FINDINGS]
        first_error = scan.first_error[1] if scan.first_error else ""
        if not hits or _is_mere_noise(hits[0], first_error):
            return [_unknown_cause(first_error or scan.last_echo, scan.around_first_error)]
        is_behind = self.is_behind_cudabuild or scan.cudabuild_spoke
        return [
            self._finding(hit, WARNING if index else ERROR, is_behind)
            for index, hit in enumerate(hits)
        ]

    def diagnose_text(self, text: str) -> list[Finding]:
        return self.diagnose(io.BytesIO(text.encode(errors="replace")))

    def diagnose_configure(self, path: Path) -> list[Finding]:
        """config.log is full of probes that may fail: only the last before the end counts."""
        last_probe: list[str] = []
        failed_probe: list[str] = []
        with path.open("rb") as stream:
            for line in (line for text in reader.blocks(stream) for line in text.split("\n")):
                if re.match(r"configure:\d+: checking ", line):
                    last_probe = []
                elif re.match(r"configure:\d+: error: (?!in `)", line):
                    return self.diagnose_text("\n".join([*failed_probe, line]))
                elif REAL_ERROR.search(line) or "cannot find -l" in line:
                    last_probe = failed_probe = [*last_probe[-20:], line]
        return self.diagnose_text("")

    def _finding(self, hit: Hit, severity: Severity, is_behind_cudabuild: bool) -> Finding:
        signature, groups = hit.signature, hit.groups
        failure = Failure(signature, groups, self.circumstances, is_behind_cudabuild)

        def fill(template: str) -> str:
            return re.sub(r"\{(\w+)\}", lambda match: groups.get(match[1], match[0]), template)

        message, kind = fill(signature.message).replace(" ()", ""), failure.component
        names_a_file = groups.get("header") or groups.get("library")
        if groups.get("header") == "nccl_net.h":
            message += ": only NCCL's source tree has it, not a binary NCCL"
        elif kind and names_a_file and signature.code != "cccl-moved":
            message += f"; it is part of {kind.title}"
            if kind.in_toolkit and groups.get("header"):
                message += ", so this CUDA toolkit is incomplete"
        message += f"\n  first error: {hit.line[:_LONGEST_SHOWN]}"
        return Finding(signature.code, severity, message, choose_fix(failure, fill(signature.fix)))


def _is_mere_noise(hit: Hit, first_error: str) -> bool:
    """A weak sign is often harmless: it does not explain a compiler's error."""
    is_compile_error = re.search(r"[:(]\d+\)?: (fatal )?error", first_error) is not None
    return hit.signature.weak and is_compile_error and first_error != hit.line


def _is_inline_source(file: Path) -> bool:
    """torch's load_inline writes its texts to these files, in the folder where it builds."""
    rules = read_start(file.with_name("build.ninja")) if file.name in _INLINE_SOURCES else ""
    return f"-DTORCH_EXTENSION_NAME={file.parent.name}" in rules and "/main.cpp" in rules


def _unknown_cause(line: str, code: Sequence[str]) -> Finding:
    if not line:
        fix = Fix.advice("check that it is the right log")
        return Finding("unknown", WARNING, "no error was found in the log", fix)
    cause, advice = "the cause is unknown", "read the log from that line on;"
    place = _PLACE.match(line)
    if place and not _NOT_THE_PROJECTS.search(place["file"]):
        cause = f"{Path(place['file']).name} does not compile"
        advice = f"mend line {place['line']} of {place['file']}"
        if _is_inline_source(Path(place["file"])):
            advice += " in the text that you give load_inline, which writes that file anew"
        advice += "; if it builds elsewhere,"
    shown = "\n  ".join(text[:_LONGEST_SHOWN] for text in [line, *code])
    fix = Fix.advice(f"{advice} `cudabuild doctor --probe` tests the tools")
    return Finding("unknown", ERROR, f"{cause}\n  first error: {shown}", fix)
