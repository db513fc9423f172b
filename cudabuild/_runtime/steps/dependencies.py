"""The dependency file, which nvcc itself makes from the preprocessor's line markers."""

from __future__ import annotations

import os
import re

from ..execute.digests import read_regular_file
from ..execute.line import Line, NotRepeatable
from ..execute.process import Outcome
from .task import Task, write_file

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

# Any marker for a first line counts, also one from `#line`, but not <built-in> or a folder's.
_FIRST_LINE = rb'\n# 1 "([^<\n][^\n]*)(?<!/)"(?: [12])?( 3)?'
_WITH_SYSTEM_HEADERS = "generate-dependencies-with-compile"


class Depfile(Task):
    def prepare(self) -> None:
        unit, line = self.module.job.unit, self.module.job.line
        texts = (read_regular_file(task.step.outputs[0]) for task in self.needs)
        write_file(self.step.command, _make_text(texts, unit.source, unit.output, line))
        self.outcome = Outcome(0, b"")


def _make_text(texts: Iterable[bytes], source: str, output: str, line: Line) -> bytes:
    options = dict(line.dependency_options)
    if line.skips_system_headers and _WITH_SYSTEM_HEADERS in options:
        raise NotRepeatable("it has both -MD and -MMD")
    names = {os.fsencode(source): None}
    for text in texts:
        for name, is_system in re.findall(_FIRST_LINE, text):
            if not (is_system and line.skips_system_headers):
                names[name] = None
    if re.search(rb'[\\"\x00-\x1f]', b"".join(names)):
        raise NotRepeatable("a file's name needs quoting")
    words = [name.replace(b" ", b"\\ ") for name in names]
    target = os.fsencode(options.get("dependency-target-name", output))
    text = target + b" : " + b" \\\n    ".join(words) + b"\n"
    if "generate-dependency-targets" in options:
        text += b"".join(b"\n" + word + b":\n" for word in words[1:])
    return text
