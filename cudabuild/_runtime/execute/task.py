"""Do one task for the parent, in the folder and the environment of a ninja build."""

from __future__ import annotations

import os
import sys

from .. import protocol
from ..protocol import AheadTask, CompileTask, LookupResult, LookupTask, ShimSettings, TaskResult
from ..rewrite.inputs import read_settings, read_view
from .client import Parent
from .compile import Compiler
from .process import EndWith


def main() -> int:
    task = protocol.decode(sys.stdin.buffer.readline())
    if isinstance(task, AheadTask):
        from .ahead import run_task

        sys.stdout.buffer.write(protocol.encode(run_task(task)))
        return 0
    assert isinstance(task, (CompileTask, LookupTask))
    environ = dict(os.environ)
    settings = ShimSettings.parse(read_settings(environ))
    compiler = Compiler(read_view(task.view), settings, environ, Parent(settings.session))
    answer: LookupResult | TaskResult
    if isinstance(task, LookupTask):
        cached = [
            unit.output
            for unit in task.units  # whose flags are here all words of the command
            if compiler.is_cached(unit, [unit.tools[0], *unit.flags])
        ]
        answer = LookupResult(cached=cached)
    else:
        os.nice(max(0, task.niceness - os.nice(0)))
        with EndWith(settings.owner, task.process):
            outcome = compiler.run(task.unit, task.argv)
        diagnostics = os.fsdecode(outcome.stdout + outcome.stderr)
        answer = TaskResult(status=outcome.status, diagnostics=diagnostics)
    sys.stdout.buffer.write(protocol.encode(answer))
    return 0
