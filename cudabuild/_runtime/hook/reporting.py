"""Say what the hook has changed: through the parent, or itself where there is none."""

from __future__ import annotations

from ..execute.client import Parent
from ..protocol import Rewritten
from ..rewrite.inputs import read_settings
from ..rewrite.programs import say

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

    from ..rewrite.changes import Change


def report(environ: Mapping[str, str], change: Change) -> None:
    settings = read_settings(environ)
    news = Rewritten(changes=[change], uses_nvcc=False, package=settings.get("package", ""))
    if Parent(settings.get("session", "")).request(news) is None:
        say(str(change))
