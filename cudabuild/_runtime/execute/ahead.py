"""Compile a file before its turn, as its shim would, and leave the object waiting for that shim."""

from __future__ import annotations

import contextlib
import os
import resource

from ..protocol import AheadResult, AheadTask, Fault, ShimSettings
from ..reads import journal
from ..rewrite import gcc, nvcc, programs
from ..rewrite.inputs import RewriteSettings, ViewFacts, read_settings, read_view
from ..rewrite.unit import Unit
from .ahead_inputs import find_inputs, find_watched
from .line import NotRepeatable
from .process import AnonymousFile
from .repeatable import check_outputs, read_line
from .shim import Executor


def run_task(task: AheadTask) -> AheadResult | Fault:
    view, given = read_view(task.view), programs.original_environment()
    environ, settings = programs.enter(task.role, view.stores, given), read_settings(given)
    if environ is None:
        return Fault(text="its compiler only calls its own shim")
    rules = RewriteSettings.from_dict(settings)
    if task.role == "nvcc":
        command = nvcc.rewrite(task.words, view, rules, environ)
    else:
        command = gcc.rewrite(view.compilers[task.role], task.words, view, rules, environ)
    unit = command.unit
    if unit is None or unit.is_probe:
        return Fault(text="it is no plain compile of one file")
    waiting = unit.output + task.suffix
    try:
        _take_on_limits(int(task.process.split()[0]))
        started = _time_by_file_system(waiting + ".o")
        own, argv = _choose_outputs(task, unit, command.argv, view, command.environ)
    except (NotRepeatable, OSError, ValueError) as error:
        return Fault(text=str(error))
    executor = Executor(view, {**settings, "side_by_side": False})  # or it would wait for itself
    status, stdout = _compile(executor, own, argv, command.environ)
    try:
        read = executor.inputs or find_inputs(own, argv, command.environ, status == 0)
        inputs, absent = find_watched(
            unit, read, view, ShimSettings.parse(settings), command.environ
        )
    except (NotRepeatable, OSError) as error:
        for made in filter(os.path.isfile, (own.output, own.depfile)):
            os.unlink(made)
        return Fault(text=str(error))
    if status == 0:
        _put_aside(waiting, own, unit)
        os.utime(waiting + ".o", ns=(started, started))  # so that any edit since then is newer
        if journal.VARIABLE in environ:
            journal.note(environ[journal.VARIABLE], journal.MADE, [os.path.abspath(unit.output)])
    return AheadResult(
        status=status,
        argv=command.argv,
        depfile=unit.depfile and os.path.abspath(unit.depfile),
        began=started,
        inputs=inputs,
        absent=absent,
        stdout=stdout,
    )


def _take_on_limits(build: int) -> None:
    """A build may have made its stack larger for a compiler, or itself less of a burden."""
    for limit in (resource.RLIMIT_STACK, resource.RLIMIT_AS, resource.RLIMIT_DATA):
        resource.setrlimit(limit, resource.prlimit(build, limit))
    os.nice(max(0, os.getpriority(os.PRIO_PROCESS, build) - os.nice(0)))


def _time_by_file_system(spare_name: str) -> int:
    with open(spare_name, "wb") as file:
        now = os.fstat(file.fileno()).st_mtime_ns
    os.unlink(spare_name)
    return now


def _choose_outputs(
    task: AheadTask, unit: Unit, argv: list[str], view: ViewFacts, environ: dict[str, str]
) -> tuple[Unit, list[str]]:
    """Give the compile that disturbs no other. Raises NotRepeatable if there is none."""
    check_outputs(unit)
    has_own_depfile = os.path.splitext(unit.depfile)[0] in (
        unit.output,
        os.path.splitext(unit.output)[0],
    )
    if task.owns_output and has_own_depfile:
        return unit, argv  # the object's name is then part of its key in the cache
    try:
        return _with_other_outputs(unit.output + task.suffix, unit, argv, view, environ)
    except NotRepeatable:
        # Without a dependency file, ninja may take an object that is being written for finished.
        if task.owns_output and not (unit.depfile or task.is_under_ninja):
            return unit, argv
        raise


def _with_other_outputs(
    name: str, unit: Unit, argv: list[str], view: ViewFacts, environ: dict[str, str]
) -> tuple[Unit, list[str]]:
    """Only where each option is known to leave the outputs' names out of the object."""
    if read_line(unit, argv, view, environ).is_relocatable:
        raise NotRepeatable("its device code may depend on the object's name")
    other = unit.replace(output=f"{name}.o", depfile=unit.depfile and f"{name}.d")
    names = {unit.output: other.output, **({unit.depfile: other.depfile} if unit.depfile else {})}
    if any(argv.count(old) != 1 for old in names):
        raise NotRepeatable("its outputs are not named once each")
    return other, [names.get(word, word) for word in argv]


def _compile(
    executor: Executor, unit: Unit, argv: list[str], environ: dict[str, str]
) -> tuple[int, str]:
    """Give the status and the standard output. Ours carries the answer to the parent."""
    answers, status = os.dup(1), 1
    with AnonymousFile() as output:
        os.dup2(output.descriptor, 1)
        try:
            status = executor.compile(unit, argv, environ)
        finally:
            os.dup2(answers, 1)
            if status != 0:  # no build tool has seen this start, so none would clear up
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(unit.output)
        return status, os.fsdecode(output.read())


def _put_aside(name: str, made: Unit, asked: Unit) -> None:
    os.replace(made.output, f"{name}.o")
    if made.depfile:
        with open(made.depfile, "rb") as file:
            text = file.read()
        os.unlink(made.depfile)
        added = made.output[len(asked.output) :]
        with open(f"{name}.d", "wb") as file:
            file.write(text.replace(os.fsencode(added), b"", 1))
