"""The whole choice."""

from __future__ import annotations

from collections.abc import Sequence

from .._model import Toolchain
from .._survey import toolkit
from .._survey.command import Kind
from .._survey.situation import Situation
from .._survey.subjects import Subject
from . import architectures, compiler
from .components import Chooser


def is_for_torch(situation: Situation, subjects: Sequence[Subject]) -> bool:
    """configure and make have nothing to do with a torch that happens to be on PATH."""
    is_native = situation.command.kind is Kind.NATIVE and not situation.settings.python
    is_script = situation.command.verb.endswith("sh")
    return not is_native or is_script or any(subject.uses_torch for subject in subjects)


def resolve(situation: Situation, subjects: Sequence[Subject]) -> Toolchain:
    torch = situation.torch if is_for_torch(situation, subjects) else None
    chooser = Chooser(situation)
    chooser.choose_all(for_torch=torch is not None)
    notes, findings = chooser.notes, chooser.findings
    if situation.stale_modules:
        notes.append("the modules inherited from the host do not exist in this container: ignored")
    cuda = chooser.chosen.get("cuda")
    nvcc = toolkit.describe(cuda, situation.environ, situation.storage) if cuda else None
    cc, cxx = compiler.choose(situation, nvcc, torch, notes, findings)
    archs = architectures.choose(situation, nvcc, findings)
    return Toolchain(
        chooser.chosen, nvcc, cc, cxx, archs, chooser.torch_copies, tuple(notes), tuple(findings)
    )
