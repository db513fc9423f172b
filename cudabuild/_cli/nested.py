"""Answer a process below cudabuild that asks whether to hand its command over."""

from __future__ import annotations

import os
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

from .._core import undo
from .._core.errors import UserError
from .._core.masking import Masker
from .._core.nesting import Outer
from .._core.process import Environ
from .._frontends.dispatch import builds_packages, is_uv_backend, parse_command
from .._runtime.hook.handover import LEAVE, STOP, TAKE


def main(argv: Sequence[str]) -> int:
    environ = undo.restore(os.environ)
    try:
        if is_uv_backend(argv):
            return _answer_uv_backend(argv, environ, Path.cwd())
        if builds_packages(argv, environ, Path.cwd()):
            return TAKE
        for note in parse_command(argv, environ, Path.cwd()).notes:
            print(f"cudabuild: {Masker(environ).text(note)}", file=sys.stderr)
        return LEAVE
    except (UserError, OSError) as error:  # the tool has its own words for a bad command
        cause = error.cause if isinstance(error, UserError) else error
        print(
            f"cudabuild: this runs unchanged: {Masker(environ).text(str(cause))}", file=sys.stderr
        )
        return LEAVE


def _answer_uv_backend(argv: Sequence[str], environ: Environ, cwd: Path) -> int:
    """A uv that went round the shim is about to build the tree in `cwd`."""
    import psutil

    from .._core.config import load_config
    from .._core.storage import locate_storage
    from .._frontends.uv_backend import find_calling_uv
    from .._host.python import probe_python
    from .._host.torch import RocmTorch, find_torch
    from .._package.source import read_source

    uv = find_calling_uv(psutil.Process(os.getppid()).ppid(), environ)
    if uv is None or not read_source(cwd).uses_torch:
        return LEAVE
    outer, python = Outer.read(environ), uv.find_python()
    storage = locate_storage(load_config(environ, outer.flags, cwd).settings, environ)
    try:
        torch = find_torch(probe_python(python, environ), storage) if python else None
    except RocmTorch:
        return LEAVE
    if torch and not uv.may_replace(torch):
        return TAKE
    if not uv.frontend.request.installs:
        return LEAVE
    again = Masker(environ).text(shlex.join([*outer.typed, *uv.frontend.argv]))
    print(
        "cudabuild: error [hook-not-called]: this extension must be built against the torch that "
        "it will run with, and uv was started without cudabuild, which installs that first\n"
        f"  fix: (cd {shlex.quote(str(uv.cwd))} && {again})\n"
        "  note: in a script, put cudabuild in front of that line",
        file=sys.stderr,
    )
    return STOP
