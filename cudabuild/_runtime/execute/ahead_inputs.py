"""The files on which a compile before its turn depends: those that it read, and those it missed."""

from __future__ import annotations

import os

from ..protocol import ShimSettings
from ..rewrite.inputs import ViewFacts
from ..rewrite.programs import compiler_environment
from ..rewrite.search_paths import is_inside
from ..rewrite.unit import Unit
from . import depfile
from .cache_key import split_search_path
from .compiler_facts import SEARCH_VARIABLES
from .digests import read_regular_file
from .line import NotRepeatable
from .process import AnonymousFile, run_and_capture
from .roots import OWN_ROOTS, Roots
from .source_text import check_embeds_nothing, scan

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
    if not listed:  # as when one is missing, which may be there by its turn
        raise NotRepeatable("its headers cannot be listed")
    inputs = list(filter(os.path.isfile, dict.fromkeys([unit.source, *listed])))
    for path in inputs:
        check_embeds_nothing(path, read_regular_file(path))
    return inputs


def find_watched(
    unit: Unit, read: list[str], view: ViewFacts, settings: ShimSettings, environ: dict[str, str]
) -> tuple[list[str], list[str]]:
    """Give those that must stay as they are, and those that must stay absent."""
    # A repair writes its copies after the start, and nothing changes them later.
    copies = [os.path.dirname(settings.repairs)] if settings.repairs else []
    paths = (os.path.join(os.getcwd(), name) for name in (unit.source, *read))
    inputs = [path for path in paths if not is_inside(path, copies)]
    roots = Roots.of_this_compile(settings.roots, view.folder)
    searched = _find_searched(unit, inputs, roots, environ)
    found = set(filter(os.path.isfile, searched))
    return sorted({*inputs, *found}), sorted(searched - found)


def _find_searched(
    unit: Unit, inputs: list[str], roots: Roots, environ: dict[str, str]
) -> set[str]:
    """Give each path at which the package's own files may have looked. Raises NotRepeatable."""
    own = (p for p in inputs if roots.name_of(p) in ("", *OWN_ROOTS) and not p.startswith("/usr/"))
    lookups = scan({path: read_regular_file(path) for path in own}, allows_clocks=True)
    of_variables = (f for name in SEARCH_VARIABLES for f in split_search_path(environ, name))
    folders, names = {*unit.include_dirs, *of_variables}, lookups.names | lookups.in_macros
    paths = {os.path.join(os.getcwd(), folder, name) for folder in folders for name in names}
    for path, quoted in lookups.quoted.items():
        paths.update(os.path.join(os.path.dirname(path), name) for name in quoted)
    return paths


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
