"""Keep a step's results in the object cache's store."""

from __future__ import annotations

from ..execute.digests import digest_bytes, digest_value
from ..execute.process import Outcome
from ..rewrite.record import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping

    from ..execute.store import Store

_VERSION = 2  # raise it to retire all entries


class Result(Record):
    """What a step left, in stable form."""

    parts: list[bytes]  # its stdout, its stderr, and its outputs
    module_id: str  # that it was made with
    peak: int

    def outcome(self, actual: Callable[[bytes], bytes]) -> Outcome:
        return Outcome(0, actual(self.parts[1]), self.peak, actual(self.parts[0]))


class StepCache:
    """A fault is a miss. `tools` identifies the programs, and all that they read by themselves."""

    def __init__(self, store: Store, tools: object, report_fault: Callable[[str], None]) -> None:
        self._store = store
        self._tools = digest_value(tools)
        self._report_fault = report_fault

    def key(self, *texts: bytes) -> str:
        return digest_value(["step", _VERSION, self._tools, *map(digest_bytes, texts)])

    def find(self, key: str, facts: Mapping[str, str]) -> Result | None:
        """Return a result that is tied to none but these facts."""
        try:
            for entry in self._store.entries(key):
                said = entry.description
                if said["ties"].items() <= facts.items():
                    content, parts, start = entry.read_content(), [], 0
                    for size in said["sizes"]:
                        parts.append(content[start : start + size])
                        start += size
                    self._store.mark_as_used(entry)
                    return Result(parts=parts, module_id=said["module_id"], peak=said["peak"])
        except OSError as error:
            self._report_fault(f"cannot read a step from the object cache: {error}")
        return None

    def add(self, key: str, result: Result, ties: Mapping[str, str]) -> None:
        description = {
            "ties": ties,
            "sizes": list(map(len, result.parts)),
            "module_id": result.module_id,
            "peak": result.peak,
        }
        try:
            self._store.add(key, digest_value(ties), description, b"".join(result.parts))
        except OSError as error:
            self._report_fault(f"cannot add a step to the object cache: {error}")
