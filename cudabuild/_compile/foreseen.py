"""Turn the calls that a build is going to make into compiles that may start at once."""

from __future__ import annotations

import logging
import os
import subprocess
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from .._runtime.protocol import AheadResult, AheadTask, Call, Foreseen
from .._runtime.rewrite.inputs import ViewFacts
from .compile_lines import CompileLine, list_ninja_lines, read_line, real_name

_log = logging.getLogger(__name__)


@dataclass(eq=False)
class Job:
    """One compile, from when it is foreseen until its shim has taken the result."""

    turn: int  # the number of its call, links apart
    call: Call
    line: CompileLine
    task: AheadTask
    is_done: bool = False
    result: AheadResult | None = None

    @property
    def waiting(self) -> str:
        """The name, less `.o` or `.d`, under which its files wait for their turn."""
        return self.line.output + self.task.suffix


class Names:
    """The names that one build_ext has used so far.

    Two extensions may compile one source to one object with other flags, and some options make a
    compiler write more files that are named after the source. Only the first may use such a name.
    """

    def __init__(self) -> None:
        self._uses: Counter[str] = Counter()
        self._stems: set[str] = set()

    def use(self, line: CompileLine) -> tuple[int, bool]:
        """Give how many came before with this object, and whether it shares no name with any."""
        stem = os.path.splitext(os.path.basename(line.source))[0]
        before, is_known = self._uses[line.output], stem in self._stems
        self._uses[line.output] += 1
        self._stems.add(stem)
        return before, not (before or is_known)

    def read_by(self, link: Call) -> None:
        paths = (os.path.join(link.folder, word) for word in link.argv if word.endswith(".o"))
        for path in map(real_name, paths):
            self._uses[path] = max(1, self._uses[path])


def find_jobs(foreseen: Foreseen, view: ViewFacts, names: Names) -> Iterator[Job]:
    written: dict[str, list[str]] = {}  # the last line that is to write each object
    turn = -1
    for call in foreseen.calls:
        if call.is_link:
            names.read_by(call)
            continue
        turn += 1
        try:
            lines = _lines_of(call, view)
        except (OSError, ValueError, KeyError, subprocess.CalledProcessError) as error:
            _log.debug("cannot read the ninja file for %s: %s", call.folder, error)
            return  # its objects' names are not known
        for line, is_due in lines:
            before, is_first = names.use(line)
            if call.ninja_file and line.output in written:
                is_due = written[line.output] != line.words
            if not is_due:
                continue
            written[line.output] = line.words
            if line.role and line.source:
                task = AheadTask(
                    view=view.folder,
                    role=line.role,
                    words=line.words[1:],
                    suffix=f".ahead{before}",
                    owns_output=is_first,
                    is_under_ninja=bool(call.ninja_file),
                    process=foreseen.process,
                )
                yield Job(turn, call, line, task)


def _lines_of(call: Call, view: ViewFacts) -> Sequence[tuple[CompileLine, bool]]:
    if call.ninja_file:
        return list_ninja_lines(call, view)
    return [(read_line(call.argv, call.folder, view, call.environ), True)]
