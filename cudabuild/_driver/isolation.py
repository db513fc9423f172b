"""Keep the installer's own build isolation for every package but the extensions of torch.

pip is adapted in its own process, package by package. uv has to be told the names beforehand, so
it is started again when it meets an extension that was not known.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from .._frontends.isolation import Extension, Isolation, IsolationFailure
from .._frontends.request import Request
from .._package.ordinary import Classifier
from .._package.subjects import Subject


def as_extensions(subjects: Iterable[Subject]) -> list[Extension]:
    return [
        Extension(
            subject.name,
            subject.uses_torch,
            subject.source.folder if subject.source else None,
            subject.source is not None and subject.source.is_named_in_files,
        )
        for subject in subjects
        if subject.is_ours
    ]


def after_failure(
    isolation: Isolation,
    failure: IsolationFailure,
    request: Request,
    unpacked: Sequence[Path],
    classifier: Classifier,
) -> Isolation:
    """Give the isolation with which to try again; the same if the failure is the package's own."""
    if failure.has_wrong_name:
        return Isolation(is_off=True) if isolation.names else isolation
    subjects = [classifier.examine(folder) for folder in filter(None, [failure.folder, *unpacked])]
    found = {subject.name for subject in subjects if subject.uses_torch}
    if not failure.name:
        remote = [item for item in request.wanted if not (item.name or item.folder)]
        may_be_extension = bool(found or (remote and not unpacked))
    elif failure.folder:
        may_be_extension = subjects[0].uses_torch
    else:
        may_be_extension = failure.name in found or not classifier.was_ordinary(failure.name)
    if may_be_extension:
        wider = isolation.without(failure.name)
        return wider if wider.is_off else wider._replace(off_for=wider.off_for | found)
    return isolation._replace(guards_torch=False) if failure.met_torch_guard else isolation


class HeldErrors:
    """Passes a command's output on, but for its last words: another attempt may make them void."""

    def __init__(self, start: re.Pattern[bytes] | None, show: Callable[[int, bytes], None]) -> None:
        self.held = b""
        self._start = start
        self._show = show

    def write(self, stream: int, data: bytes) -> None:
        if stream == 2 and self.held:
            self.held += data
            return
        match = self._start.search(data) if stream == 2 and self._start else None
        if match:
            data, self.held = data[: match.start()], data[match.start() :]
        if data:
            self._show(stream, data)

    def release(self) -> None:
        if self.held:
            self._show(2, self.held)
