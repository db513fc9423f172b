"""The files that a compile has read before its turn, where the cache has not worked them out."""

from __future__ import annotations

import os

from ..rewrite.programs import compiler_environment
from ..rewrite.unit import Unit
from . import depfile
from .digests import read_regular_file
from .line import NotRepeatable
from .process import AnonymousFile, run_and_capture
from .source_text import check_embeds_nothing

_NAMES_AN_OUTPUT = ("-o", "--output-file", "-MF", "--dependency-output", "-MT", "-MQ")
_MAKES_AN_OUTPUT = (
    *"-c --compile -dc --device-c -dw --device-w -MD -MMD -MP".split(),
    *("--generate-dependencies-with-compile", "--generate-nonsystem-dependencies-with-compile"),
)


def find_inputs(unit: Unit, argv: list[str], environ: dict[str, str], is_made: bool) -> list[str]:
    """Raises NotRepeatable if they may not be all: a link may yet write a file that one embeds."""
    family = "nvcc" if unit.is_cuda else "gcc"
    if is_made and os.path.isfile(unit.depfile):
        listed = depfile.read(unit.depfile, family)
    else:
        with AnonymousFile() as listing:
            asking = [*_without_outputs(unit, argv), "-M", "-MF", listing.path]
            run_and_capture(asking, compiler_environment(environ))
            listed = depfile.read(listing.path, family)
    if is_made and not listed:
        raise NotRepeatable("its headers cannot be listed")
    inputs = list(filter(os.path.isfile, dict.fromkeys([unit.source, *listed])))
    for path in inputs:
        check_embeds_nothing(path, read_regular_file(path))
    return inputs


def _without_outputs(unit: Unit, argv: list[str]) -> list[str]:
    outputs = filter(None, (unit.output, unit.depfile))
    joined = [
        name + gap + path for path in outputs for name in _NAMES_AN_OUTPUT for gap in ("", "=")
    ]
    dropped = {*_NAMES_AN_OUTPUT, *_MAKES_AN_OUTPUT, *joined}
    pairs = zip(["", *argv], argv)
    return [
        word for before, word in pairs if before not in _NAMES_AN_OUTPUT and word not in dropped
    ]
