"""The files and folders from which an install takes what it installs."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from .._core.process import Environ
from .dispatch import find_tool
from .options import OPERAND
from .requirement_files import FILE_OPTIONS, Requirements, local_path

_ALSO_READ = ("--requirements-from-script", "--script", "--with-requirements")


def named_files(argv: Sequence[str], environ: Environ) -> list[Path] | None:
    """Give None if what the command reads is not known, as with a list on a server."""
    reading = find_tool(argv).read()
    if reading is None:
        return None
    options = [*reading.grammar.from_variables(environ, reading.options), *reading.options]
    as_files = (*FILE_OPTIONS, OPERAND) if reading.verb == "pip sync" else FILE_OPTIONS
    found = Requirements(
        [o._replace(name="--requirement") if o.name in as_files else o for o in options], environ
    )
    if found.names_remote_file:
        return None
    places = [item.location.removeprefix("git+") for item in found.wanted if item.location]
    places += found.options.values(*_ALSO_READ)
    places += found.index_options.values("--find-links", "--config-file")
    for variable in ("PIP_FIND_LINKS", "UV_FIND_LINKS"):
        places += environ.get(variable, "").replace(",", " ").split()
    for group in found.options.values("--group"):
        places.append(group.rpartition(":")[0] or "pyproject.toml")
    paths = [*found.files, *filter(None, (local_path(place, Path()) for place in places))]
    return list(dict.fromkeys(Path(os.path.abspath(path)) for path in paths))
