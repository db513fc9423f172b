"""The constraints that an installer puts on build requirements."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from .._core.process import Environ
from .request import Request
from .requirement_files import logical_lines, split_line


def with_build_constraints(
    request: Request, files: Sequence[str], environ: Environ, inline: Iterable[str] = ()
) -> Request:
    """Give the request with the text of these files, and `inline`, as its build constraints."""
    lines, remote = list(inline), []
    pending = list(files)
    for name in pending:
        if "://" in name:
            remote.append(name)
        elif os.path.isfile(name):  # a pipe can be read once only, and that is the installer's turn
            for requirement, options in map(split_line, logical_lines(Path(name), environ)):
                if requirement:
                    lines.append(requirement)
                for nested in options.values("--constraint", "--requirement"):
                    beside = os.path.abspath(os.path.join(os.path.dirname(name), nested))
                    place = nested if "://" in nested else beside
                    if place not in pending:
                        pending.append(place)
    return request._replace(build_constraints=tuple(lines), remote_constraints=tuple(remote))
