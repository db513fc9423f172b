"""The host compiler, which needs the device code only as bytes for its assembler."""

from __future__ import annotations

import os
import re

from ..execute.digests import read_regular_file
from ..execute.line import NotRepeatable
from ..execute.process import Outcome, run_and_capture
from .plan import PTXAS
from .task import Module, Task, write_file

_LONG_PTX = 1 << 19  # bytes: about a second of ptxas's work
_BYTES = rb'(?:"\.quad [0-9a-fx, ]+\\n"\n)+'
_LENGTH = rb"fatbinData\[\d+\]"
# These would record the length of the device code, or leave the assembler's work to the link.
_NEEDS_ONE_GO = r"(?<![\w.-])-(g(?!0\b)|flto)"


class HostAhead(Task):
    """Compiles to assembly beside a long ptxas, with an `.include` in place of the device code."""

    def __init__(self, module: Module, earlier: list[Task]) -> None:
        *_, fatbinary, host = module.plan.steps
        super().__init__(host, module, [task for task in earlier if task.step.kind != PTXAS])
        self._assemblers = [task for task in earlier if task.step.kind == PTXAS]
        named = re.search(r' --embedded-fatbin="([^"]+)"', fatbinary.command)
        self.embedded = named[1] if named else ""
        self.included = f"{module.plan.folder}/fatbin.s"
        self.assembly = f"{module.plan.folder}/host.s"
        self.frame = b""  # what it took fatbinary's file to be; empty if it did not run

    def prepare(self) -> None:
        if not (self._is_worth_it() and self._can_be_split()):
            self.outcome = Outcome(0, b"")
            return
        empty = ["fatbinary", "-64", f"--embedded-fatbin={self.embedded}"]
        if run_and_capture(empty, self.module.environ).status != 0:
            self.outcome = Outcome(0, b"")
            return
        self.frame = self.without_bytes(read_regular_file(self.embedded))
        write_file(self.embedded, self.frame)

    def _is_worth_it(self) -> bool:
        pending = (task.step.source for task in self._assemblers if not task.outcome)
        return sum(map(os.path.getsize, pending)) > _LONG_PTX

    def _can_be_split(self) -> bool:
        command = self.step.command
        is_usual = self.embedded and command.count(" -x c++ ") == 1 and ' -o "' in command
        return bool(is_usual) and not (
            self.module.has_fixed_names or re.search(_NEEDS_ONE_GO, command)
        )

    def without_bytes(self, embedded: bytes) -> bytes:
        include = os.fsencode(f'".include \\"{self.included}\\"\\n"\n')
        return re.sub(_LENGTH, b"fatbinData[]", re.sub(_BYTES, lambda _: include, embedded))

    def command(self, threads: int) -> str:
        before, _, _ = self.step.command.rpartition(' -o "')
        return f'{before} -S -o "{self.assembly}"'


class Host(Task):
    """Compiles, or only assembles what was compiled ahead."""

    def __init__(self, module: Module, earlier: list[Task], ahead: HostAhead) -> None:
        super().__init__(ahead.step, module, earlier)
        self._ahead = ahead

    def command(self, threads: int) -> str:
        ahead = self._ahead
        if not ahead.frame:
            return self.step.command
        embedded = read_regular_file(ahead.embedded)
        found = re.findall(_BYTES, embedded)
        if len(found) != 1 or ahead.without_bytes(embedded) != ahead.frame:
            raise NotRepeatable("fatbinary's file is not understood")
        write_file(ahead.included, found[0].replace(b'\\n"', b"").replace(b'"', b""))
        command = self.step.command.replace(" -x c++ ", " -x assembler ")
        return command.replace(self.step.source, ahead.assembly)
