"""Whether a compile needs `repair`, which one that works must not pay for."""

from __future__ import annotations

import os
import zlib

from ..rewrite.programs import say

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from ..protocol import ShimSettings
    from ..rewrite.inputs import ViewFacts
    from ..rewrite.unit import Unit
    from .process import Outcome

_BY_SIGNAL = range(129, 193)  # not 255, with which ptxas fails


def run_with_repairs(
    run: Callable[[Unit, list[str]], Outcome],
    unit: Unit,
    argv: list[str],
    view: ViewFacts,
    settings: ShimSettings,
    environ: dict[str, str],
) -> tuple[Outcome, list[str]]:
    """Give the outcome, and a line for each repair."""
    is_ours = unit.is_cuda or unit.uses_torch or settings.repairs_host_code
    if not (settings.repairs and is_ours and os.path.isfile(unit.source)):
        return run(unit, argv), []
    project = settings.package or settings.roots.get("src") or os.path.dirname(unit.source)
    memory_file = lessons_file(settings.repairs, project, [*view.identity, settings.torch])
    failed = None
    if not (settings.expected_repairs or os.path.exists(memory_file)):
        failed = run(unit, argv)
        if failed.status == 0 or failed.status in _BY_SIGNAL:
            return failed, []
    from ..repair.compile import Repairer

    try:
        return Repairer(unit, argv, view, settings, environ, memory_file).compile(run, failed)
    except (OSError, ValueError) as error:
        say(f"cannot look for repairs of {unit.source}: {error}")
        return failed or run(unit, argv), []


def lessons_file(rules_file: str, project: str, toolchain: list[str]) -> str:
    """A lesson only says which repairs to look for, so two projects of one name do no harm."""
    checksum = zlib.crc32(ascii([project, toolchain]).encode())
    return os.path.join(os.path.dirname(rules_file), f"lessons-{checksum:08x}.jsonl")
