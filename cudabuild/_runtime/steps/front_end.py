"""cudafe++, which writes the host's code, and cicc, which writes one architecture's PTX."""

from __future__ import annotations

import os

from ..execute.digests import read_regular_file
from ..execute.line import NotRepeatable
from ..execute.process import Outcome
from .cache import Result
from .plan import CUDAFE
from .spelling import Spelling, holds, with_new_number
from .surroundings import Surroundings, temporary_names
from .task import CachedTask, write_file

STAND_IN = b"_c0dab11d_7_unknown_c0dab11d"


class FrontEnd(CachedTask):
    """The first one makes the module id, but only as it ends.

    So another that starts beside it gets a stand-in, which is then replaced in what it wrote.
    """

    _used_id = b""  # stays empty for a cached result
    _surroundings: Surroundings | None = None

    def prepare(self) -> None:
        step, module = self.step, self.module
        files = temporary_names(step, module.plan)
        self._spelling = Spelling(files)
        if not self._is_cacheable():
            return
        text = read_regular_file(step.source)
        command = self._spelling.stable(os.fsencode(f"{step.command} {module.cwd}/"))
        if module.has_fixed_names:
            self._look_up([text, command, module.id], {})
            return
        found = Surroundings(text, step, module.plan, module.roots, module.is_temporary)
        self._surroundings, self._spelling = found, Spelling(files | found.names)
        if not step.makes_module_id:  # which is made from the source's real path
            command = self._spelling.stable(os.fsencode(f"{step.command} {module.cwd}/"))
        self._look_up([Spelling(found.names).stable(text), command], found.facts)

    def _is_cacheable(self) -> bool:
        step, module = self.step, self.module
        if not module.cache or (module.has_fixed_names and step.makes_module_id):
            return False
        return step.kind != CUDAFE or self.has_long_source()  # else it is too quick to keep

    def command(self, threads: int) -> str:
        step = self.step
        self._used_id = self.module.id
        if step.makes_module_id or self._used_id:
            return step.command
        self._used_id, path = STAND_IN, f"{step.source}.module_id"
        write_file(path, STAND_IN)
        return step.command.replace(step.module_id_file, path)

    def conclude(self, outcome: Outcome) -> bool:
        step, module = self.step, self.module
        if step.makes_module_id:
            self._choose_id()
        if not module.id:
            return False
        result = self._result
        if not result and (self._key or module.id != self._used_id):
            result = self._make_result(outcome)
        if step.makes_module_id:
            module.id = module.id if result else self._used_id
            write_file(step.module_id_file, module.id)
        if module.id != self._used_id:
            if not result:
                raise NotRepeatable("its module id is used in a way that is not known")
            actual = self._spelling.with_module_id(module.id).actual
            for path, part in zip(step.outputs, result.parts[2:]):
                write_file(path, actual(part))
            self.outcome = result.outcome(actual)
        return True

    def _choose_id(self) -> None:
        module = self.module
        if self._result:
            module.id = os.fsencode(self._result.module_id)
        else:
            module.id = self._used_id = read_regular_file(self.step.module_id_file)
        if not module.id:
            raise NotRepeatable("it has no module id")
        if not module.has_fixed_names and " --frandom-seed " not in self.step.command:
            module.id = with_new_number(module.id)

    def _make_result(self, outcome: Outcome) -> Result | None:
        """Return what it wrote in stable form, or None if the id cannot be taken out of that."""
        parts = self._read_parts(outcome)
        if self.module.has_fixed_names:
            parts = list(map(self._spelling.stable, parts))
        else:
            parts = list(map(self._spelling.with_module_id(self._used_id).stable, parts))
            if any(holds(part, self._used_id) for part in parts):
                return None
        result = Result(parts=parts, module_id=os.fsdecode(self._used_id), peak=outcome.peak)
        self._keep(result, self._surroundings.ties(b"".join(parts)) if self._surroundings else {})
        return result
