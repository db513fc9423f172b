"""`cudabuild patch`."""

from __future__ import annotations

import sys

from .._core.errors import UserError
from .._driver.plan import make_plan
from .._driver.survey import Call, survey_and_check
from .._package.patch import as_diff, repaired_files
from .._runtime.execute.repairing import lessons_file
from .._runtime.repair.memory import recall
from .._toolchain.view import make_view
from .parser import Parsed


def main(call: Call, parsed: Parsed) -> int:
    survey = survey_and_check(call)
    subject, plan = survey.subjects[0], make_plan(survey)
    if subject.source is None or not plan.shim.repairs:
        fix = "name a source tree, load a CUDA toolkit, and leave out --no-repair"
        raise UserError("there is no tree, or no toolkit to repair it for", fix)
    make_view(plan.view, call.environ)
    folder, view = subject.source.folder.resolve(), plan.view.folder
    toolchain = [*plan.view.identity.tools, plan.shim.torch]
    lessons = recall(lessons_file(plan.shim.repairs, subject.name, toolchain))
    include_dirs = [f"{view}/include/cccl", f"{view}/include"]
    changed = repaired_files(folder, survey.toolchain, lessons, include_dirs)
    # git apply passes over, in silence, what lies outside the folder in which it runs.
    top = next((one for one in (folder, *folder.parents) if (one / ".git").exists()), folder)
    diff = as_diff(changed, top)
    sys.stdout.flush()
    sys.stdout.buffer.write(diff)
    call.console.say(f"for `git apply` in {top}" if diff else "there is nothing to repair")
    if any(lesson.function or lesson.least or lesson.below for lesson in lessons):
        call.console.say(
            "its build also had repairs of the toolkit or the GPUs, which no diff holds"
        )
    return 0
