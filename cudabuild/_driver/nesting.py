"""The two folders through which an installer at any depth comes to cudabuild.

One is on PYTHONPATH and holds only our sitecustomize. The other is on PATH, for uv, in which no
Python starts.
"""

from __future__ import annotations

import contextlib
import os
import shlex
from pathlib import Path

from .._core.errors import StateIsFull
from .._core.nesting import Outer, question_command
from .._core.own_files import RUNTIME_FOLDER, cudabuild_command
from .._core.process import Environ, which
from .._core.storage import digest
from .._runtime.hook import handover

_DEEPEST = 12  # whatever starts itself again and again then does so without us
# -p: bash then reads no BASH_ENV, and passes exported functions on, which dash would drop.
_UV_SHIM = """#!/bin/bash -p
set -f; IFS=:
for _uv in $PATH; do
  _uv=${{_uv:-.}}/uv
  [[ $_uv != */{shims}/uv && -f $_uv && -x $_uv && ! $_uv -ef $0 ]] || continue
  if [[ ${watch} && :$*: =~ :({verbs}): ]] && {question} "$_uv" "$@" </dev/null; then
    exec {cudabuild} run -- "$_uv" "$@"
  fi
  exec "$_uv" "$@"
done
echo "uv: command not found" >&2
exit 127
"""


def _uv_shim() -> str:
    return _UV_SHIM.format(
        shims=handover.SHIM_FOLDER,
        watch=handover.WATCH_VARIABLE,
        verbs="|".join(handover.VERBS["uv"]),
        question=shlex.join(question_command()),
        cudabuild=shlex.join(cudabuild_command()),
    )


def _folder(state: Path) -> Path:
    return state / "nesting" / digest([RUNTIME_FOLDER, _uv_shim()])[:12]


def make_nesting_folders(state: Path) -> None:
    link = _folder(state) / handover.STARTUP_FOLDER / "sitecustomize.py"
    shim = _folder(state) / handover.SHIM_FOLDER / "uv"
    try:
        if not os.path.lexists(link):
            link.parent.mkdir(parents=True, exist_ok=True)
            with contextlib.suppress(FileExistsError):  # another job is making it too
                link.symlink_to(RUNTIME_FOLDER / "hook" / link.name)
        if not shim.exists():
            shim.parent.mkdir(exist_ok=True)
            partial = shim.with_name(f".uv.{os.urandom(4).hex()}")
            partial.write_bytes(os.fsencode(_uv_shim()))
            partial.chmod(0o755)
            partial.replace(shim)
    except OSError as error:
        fix = "free some space, or set CUDABUILD_STATE_DIR to another folder"
        raise StateIsFull(f"cannot make {_folder(state)}: {error.strerror}", fix) from None


def with_nesting(environ: Environ, outer: Outer, state: Path, watches: bool) -> dict[str, str]:
    """Give a command's environment. `watches`: the command is not the installer itself."""
    nested, folder = {**environ, handover.OUTER_VARIABLE: outer.serialise()}, _folder(state)
    if outer.depth > _DEEPEST or ":" in str(folder):
        return nested
    users = environ.get("PYTHONPATH")
    startup = str(folder / handover.STARTUP_FOLDER)
    nested["PYTHONPATH"] = f"{startup}:{users}" if users else startup
    if watches:
        nested[handover.WATCH_VARIABLE] = "1" if users else handover.WATCH_WITHOUT_PYTHONPATH
    # Only where there is a uv: a script that does not find one may go on to install it.
    if "PATH" in environ and which("uv", environ) and os.access("/bin/bash", os.X_OK):
        entries = environ["PATH"].split(":")
        starts_with_view = Path(entries[0]).is_relative_to(state / "views")
        entries.insert(1 if starts_with_view else 0, str(folder / handover.SHIM_FOLDER))
        nested["PATH"] = ":".join(entries)
    return nested
