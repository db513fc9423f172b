"""What is done for each kind of step, before its command and after it."""

from __future__ import annotations

import os

from ..execute.digests import read_regular_file
from ..execute.line import NotRepeatable
from ..execute.process import Outcome, run_and_capture
from ..execute.repeatable import Repeatable
from ..execute.roots import Roots
from ..rewrite.record import Record
from .cache import Result, StepCache
from .dependencies import make_depfile
from .plan import CICC, CUDAFE, DEPFILE, PREPROCESS, PTXAS, Plan, Step
from .spelling import Spelling, holds, with_new_number
from .surroundings import Surroundings, temporary_names

_STAND_IN = b"_c0dab11d_7_unknown_c0dab11d"
_MOST_THREADS = 16
_BYTES_A_THREAD = 1 << 18  # of PTX: about half a second of ptxas's work


class Module(Record):
    """What the steps of one compile share."""

    job: Repeatable
    plan: Plan
    environ: dict[str, str]
    cache: StepCache | None
    roots: Roots
    cwd: str  # as line tables spell it
    is_temporary: bool
    display: str  # the language and the terminal for diagnostics
    id: bytes = b""  # once the first front end has made it

    @property
    def has_fixed_names(self) -> bool:
        """Debug information counts the bytes of names, and a device link has tables of them."""
        options = dict(self.job.line.options)
        is_linked_later = self.job.line.is_relocatable or "extensible-whole-program" in options
        return is_linked_later or "device-debug" in options


class Task:
    """A step whose command is only run."""

    def __init__(self, step: Step, module: Module, needs: list[Task]) -> None:
        self.step = step
        self.module = module
        self.needs = needs
        self.outcome: Outcome | None = None
        self.useful_threads = 1
        self.was_cached = False
        self.is_done = False  # it went well, and its outputs are in place

    def prepare(self) -> None:
        """Is called once all that it needs is done. Sets the outcome if no command has to run."""

    def command(self, threads: int) -> str:
        return self.step.command

    def conclude(self, outcome: Outcome) -> bool:
        """Put the outputs in place after a success, or return False to be asked again."""
        return True


class Depfile(Task):
    def prepare(self) -> None:
        unit, line = self.module.job.unit, self.module.job.line
        texts = (read_regular_file(task.step.outputs[0]) for task in self.needs)
        _write(self.step.command, make_depfile(texts, unit.source, unit.output, line))
        self.outcome = Outcome(0, b"")


class CachedTask(Task):
    _key = ""
    _result: Result | None = None

    def _look_up(self, texts: list[bytes], facts: dict[str, str]) -> None:
        if cache := self.module.cache:
            self._key = cache.key(*texts)
            self._result = cache.find(self._key, {**facts, "display": self.module.display})
        if self._result:
            self.was_cached, self.outcome = True, Outcome(0, b"")

    def _keep(self, result: Result, ties: dict[str, str]) -> None:
        if self.module.cache and self._key:
            shown = {"display": self.module.display} if any(result.parts[:2]) else {}
            self.module.cache.add(self._key, result, {**ties, **shown})

    def _read_parts(self, outcome: Outcome) -> list[bytes]:
        return [outcome.stdout, outcome.stderr, *map(read_regular_file, self.step.outputs)]


class FrontEnd(CachedTask):
    """cudafe++ or cicc.

    The first makes the module id, but only as it ends. So another that starts beside it gets a
    stand-in, which is then replaced in what it wrote.
    """

    _used_id = b""
    _surroundings: Surroundings | None = None

    def prepare(self) -> None:
        step, module = self.step, self.module
        self._spelling = Spelling(temporary_names(step, module.plan))
        if not module.cache or (module.has_fixed_names and step.makes_module_id):
            return
        text, around = read_regular_file(step.source), os.fsencode(f"{step.command} {module.cwd}/")
        if module.has_fixed_names:
            self._look_up([text, self._spelling.stable(around), module.id], {})
            return
        found = Surroundings(text, step, module.plan, module.roots, module.is_temporary)
        of_files = self._spelling
        self._spelling = Spelling(temporary_names(step, module.plan) | found.names)
        self._surroundings = found
        # The id is made from the source's real path, which the command holds.
        around = (of_files if step.makes_module_id else self._spelling).stable(around)
        self._look_up([self._spelling.stable(text), around], found.facts)

    def command(self, threads: int) -> str:
        step = self.step
        self._used_id = self.module.id
        if step.makes_module_id or self._used_id:
            return step.command
        self._used_id, path = _STAND_IN, f"{step.source}.module_id"
        _write(path, _STAND_IN)
        return step.command.replace(step.module_id_file, path)

    def conclude(self, outcome: Outcome) -> bool:
        step, module = self.step, self.module
        if not (module.id or step.makes_module_id):
            return False
        if step.makes_module_id and not self._result:
            self._used_id = read_regular_file(step.module_id_file)
        result = self._result or self._make_result(outcome)
        if step.makes_module_id:
            module.id = os.fsencode(result.module_id) if result else self._used_id
            if result and not module.has_fixed_names and " --frandom-seed " not in step.command:
                module.id = with_new_number(module.id)
            _write(step.module_id_file, module.id)
        if module.id != self._used_id:
            if not result:
                raise NotRepeatable("its module id is used in a way that is not known")
            actual = self._spelling.with_module_id(module.id).actual
            for path, part in zip(step.outputs, result.parts[2:]):
                _write(path, actual(part))
            self.outcome = result.outcome(actual)
        return True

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


class Assembler(CachedTask):
    """ptxas. A cubin serves another module id of the same length."""

    def prepare(self) -> None:
        step, module = self.step, self.module
        ptx = read_regular_file(step.source)
        threads = min(ptx.count(b".entry "), len(ptx) // _BYTES_A_THREAD, _MOST_THREADS)
        self._spelling = Spelling(temporary_names(step, module.plan))
        self._has_id = not module.has_fixed_names and module.id in ptx
        if self._has_id:
            ptx = b"%d " % len(module.id) + Spelling({}).with_module_id(module.id).stable(ptx)
        self._look_up([ptx, self._spelling.stable(os.fsencode(step.command))], {})
        if threads > 1 and not self.outcome and self._can_split():
            self.useful_threads = threads

    def command(self, threads: int) -> str:
        return self.step.command + (f" --split-compile={threads}" if threads > 1 else "")

    def _can_split(self) -> bool:
        """Its own option shares out whole kernels. nvcc's of that name changes their code."""
        if not self.step.outputs or "split-compile" in self.step.command:
            return False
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
            _write(path, cubin)
        self.outcome = result.outcome(self._spelling.actual)
        return True


def make_tasks(module: Module) -> list[Task]:
    """Return them in nvcc's order, in which each comes after all that it needs."""
    tasks: list[Task] = []
    for step in module.plan.steps:
        makers = [task for task in tasks if step.source in task.step.outputs]
        if step.kind == PREPROCESS:
            tasks.append(Task(step, module, []))
        elif step.kind in (CUDAFE, CICC):
            namers = [t for t in tasks if t.step.makes_module_id and module.has_fixed_names]
            tasks.append(FrontEnd(step, module, makers + namers))
        elif step.kind == PTXAS:
            tasks.append(Assembler(step, module, makers))
        else:
            tasks.append((Depfile if step.kind == DEPFILE else Task)(step, module, list(tasks)))
    return tasks


def _write(path: str, content: bytes) -> None:
    with open(path, "wb") as file:
        file.write(content)
