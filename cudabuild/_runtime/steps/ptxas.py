"""ptxas, which makes a cubin of PTX."""

from __future__ import annotations

import os
import re

from ..execute.digests import read_regular_file
from ..execute.process import Outcome, run_and_capture
from .cache import Result
from .spelling import Spelling
from .surroundings import temporary_names
from .task import CachedTask, write_file

_MOST_THREADS = 16
_KEEPS_FUNCTIONS = re.compile(
    r'[ "]-(c|-compile-only|-?ewp|-extensible-whole-program|g|-device-debug)[ "]'
)
_BYTES_A_THREAD = 1 << 18  # of PTX: about half a second of ptxas's work


class Ptxas(CachedTask):
    """A cached cubin serves another module id of the same length."""

    def prepare(self) -> None:
        step, module = self.step, self.module
        ptx = read_regular_file(step.source)
        threads = min(ptx.count(b".entry "), len(ptx) // _BYTES_A_THREAD, _MOST_THREADS)
        self._spelling = Spelling(temporary_names(step, module.plan))
        self._has_id = not module.has_fixed_names and module.id in ptx
        if self._has_id:
            ptx = b"%d " % len(module.id) + Spelling({}).with_module_id(module.id).stable(ptx)
        # A cubin records how many threads made it.
        is_reproducible = (
            "frandom-seed" in dict(module.job.line.options) or "SOURCE_DATE_EPOCH" in module.environ
        )
        command = self._spelling.stable(os.fsencode(step.command))
        self._look_up([ptx, command, bytes([is_reproducible])], {})
        if threads > 1 and not (self.outcome or is_reproducible) and self._can_split():
            self.useful_threads = threads

    def command(self, threads: int) -> str:
        return self.step.command + (f" --split-compile={threads}" if threads > 1 else "")

    def _can_split(self) -> bool:
        """Its own option shares out whole kernels. nvcc's of that name changes their code."""
        if not self.step.outputs or "split-compile" in self.step.command:
            return False
        if _KEEPS_FUNCTIONS.search(self.step.command):
            return False  # it changes relocatable code, and may change the others
        said = run_and_capture(["ptxas", "--help"], self.module.environ)
        return b"--split-compile" in said.stdout

    def conclude(self, outcome: Outcome) -> bool:
        module_id, result = self.module.id, self._result
        if result is None:
            parts = self._read_parts(outcome)
            parts[:2] = map(self._spelling.stable, parts[:2])
            self._keep(Result(parts=parts, module_id=os.fsdecode(module_id), peak=outcome.peak), {})
            return True
        if self._has_id:
            former = os.fsencode(result.module_id)
            result.parts = [part.replace(former, module_id) for part in result.parts]
        for path, cubin in zip(self.step.outputs, result.parts[2:]):
            write_file(path, cubin)
        self.outcome = result.outcome(self._spelling.actual)
        return True
