"""All that decides an object besides its headers, free of one build's folder names."""

from __future__ import annotations

import os

from ..rewrite.inputs import ViewFacts
from ..rewrite.unit import Unit
from .compiler_facts import SEARCH_VARIABLES, CompilerFacts, identify_program, variables_in_key
from .digests import digest_bytes, digest_value, read_regular_file
from .gcc_options import FOLDER_OPTIONS, HEADER_OPTIONS, SOURCE
from .line import Line
from .roots import Roots

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

_VERSION = 2  # raise it to retire all entries
# Only paths that the compiler follows are renamed: one inside a -D is part of the program.
_PATH_OPTIONS = (SOURCE, *FOLDER_OPTIONS, *HEADER_OPTIONS, "compiler-bindir")


def make_key(
    unit: Unit,
    line: Line,
    compiler: CompilerFacts,
    roots: Roots,
    environ: Mapping[str, str],
    view: ViewFacts,
) -> str:
    names_output = bool(unit.depfile) or line.is_relocatable
    warns_of_folders = any("missing-include-dirs" in name + value for name, value in line.options)
    facts = {
        "version": _VERSION,
        "source": digest_bytes(read_regular_file(unit.source)),
        "options": [
            (name, roots.stable(value) if name in _PATH_OPTIONS else value)
            for name, value in line.options
        ],
        "dependencies": [(name, roots.stable(value)) for name, value in line.dependency_options],
        "output": roots.stable(unit.output) if names_output else None,
        "cwd": roots.stable(os.getcwd()),
        "search": [
            list(map(roots.stable, split_search_path(environ, name))) for name in SEARCH_VARIABLES
        ],
        "existing": list(map(os.path.isdir, line.folders)) if warns_of_folders else None,
        "folders": list(map(roots.stable, compiler.folders)),
        "programs": [(roots.stable(path), identify_program(path)) for path in compiler.programs],
        "identities": list(map(roots.stable, identify_compilers(view))),
        "cpu": cpu_identity() if line.is_native else None,
        "variables": variables_in_key(environ),
    }
    return digest_value(facts)


def identify_compilers(view: ViewFacts) -> list[str]:
    """Leave out the libraries of the view's identity: they count by the headers that are read."""
    facts = view.identity
    folders = (n for n, fact in enumerate(facts) if fact.startswith("/"))  # after "NAME VERSION"
    of_libraries = {m for n in folders if not facts[n - 1].startswith("cuda ") for m in (n - 1, n)}
    return [fact for n, fact in enumerate(facts) if n not in of_libraries]


def split_search_path(environ: Mapping[str, str], variable: str) -> list[str]:
    if not environ.get(variable):
        return []
    return [folder or "." for folder in environ[variable].split(":")]


def cpu_identity() -> str:
    """Return what -march=native stands for on this machine."""
    wanted = ("vendor_id", "cpu family", "model", "flags", "Features", "CPU part", "cache size")
    with open("/proc/cpuinfo", encoding="utf-8", errors="replace") as file:
        first_core = file.read().partition("\n\n")[0]
    return "\n".join(line for line in first_core.splitlines() if line.startswith(wanted))
