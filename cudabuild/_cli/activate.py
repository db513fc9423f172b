"""`cudabuild.activate()`: ask `cudabuild python` what it gives a program, and take that over.

The planning is done in another process, so that the caller's keeps its logging, its signals and
its own versions of our libraries.
"""

from __future__ import annotations

import importlib.util
import json
import os
import subprocess
import sys
from collections.abc import Iterator, Mapping

from .._core.files import suggest
from .._core.own_files import cudabuild_command
from .._core.settings import FIELDS
from .._runtime.execute.process import process_identity
from .._runtime.hook.extension_builder import repair
from .._runtime.hook.handover import OUTER_VARIABLE, STARTUP_FOLDER
from .._runtime.hook.imports import after_import
from .._runtime.rewrite.inputs import SETTINGS_VARIABLE

_SHOW = """
import sys; sys.path[:] = filter(None, sys.path)
import importlib.util, json, os
torch = importlib.util.find_spec("torch")
print("\\n" + json.dumps([dict(os.environ), torch and torch.origin]))
"""
_NOT_OURS = ("LC_CTYPE", "_")  # Python sets the first in the C locale, and a shell the second
_outer_at_start: list[str | None] = []  # what a cudabuild in front of this process has told it


def activate(settings: Mapping[str, object]) -> None:
    options = list(_options(settings))
    if not _outer_at_start:
        _outer_at_start.append(os.environ.get(OUTER_VARIABLE))
    # The settings of an earlier call do not carry over.
    given = {name: value for name, value in os.environ.items() if name != OUTER_VARIABLE}
    if _outer_at_start[0]:
        given[OUTER_VARIABLE] = _outer_at_start[0]
    environ, torch, said = _ask(options, given)
    own_torch = _find_torch()
    if own_torch and os.path.realpath(own_torch) != os.path.realpath(torch or "/"):
        site = os.path.dirname(os.path.dirname(own_torch))  # it was put on sys.path by hand
        given["PYTHONPATH"] = ":".join(filter(None, [site, given.get("PYTHONPATH")]))
        environ, _, said = _ask(options, given)
    if environ.get("LD_LIBRARY_PATH") != given.get("LD_LIBRARY_PATH"):
        said += "cudabuild: a running process cannot take the modules' LD_LIBRARY_PATH; "
        said += "if a library is not found, load them before Python starts\n"
    print(said, end="", file=sys.stderr)
    _take_over(environ)


def _options(settings: Mapping[str, object]) -> Iterator[str]:
    for name, value in settings.items():
        if name == "python":
            raise TypeError("activate() builds for the running Python, so it takes no `python`")
        if name not in FIELDS and name not in ("quiet", "verbose"):
            raise TypeError(f"activate() has no setting {name!r}: {suggest(name, FIELDS)}")
        flag = name.replace("_", "-")
        if value is None:
            continue
        if name not in FIELDS:
            yield from [f"--{flag}"] if value else []
        elif FIELDS[name]["kind"] == "switch":
            if not isinstance(value, (bool, int)):
                raise TypeError(f"activate() takes True or False for {name}, not {value!r}")
            yield f"--{flag}" if value else f"--no-{flag}"
        elif isinstance(value, Mapping):
            yield from (f"--{flag}={key}={_joined(item)}" for key, item in value.items())
        elif isinstance(value, (list, tuple)) and FIELDS[name]["kind"] != "archs":
            yield from (f"--{flag}={item}" for item in value)
        else:
            yield f"--{flag}={_joined(value)}"


def _joined(value: object) -> str:
    return ",".join(map(str, value)) if isinstance(value, (list, tuple)) else str(value)


def _ask(options: list[str], given: Mapping[str, str]) -> tuple[dict[str, str], str | None, str]:
    """Give a program's variables, the torch that it finds, and what cudabuild said."""
    done = subprocess.run(
        [*cudabuild_command(), *options, "run", "--", sys.executable, "-c", _SHOW],
        env=given,
        stdin=subprocess.DEVNULL,
        capture_output=True,
    )
    said = done.stderr.decode(errors="replace")
    if done.returncode:
        raise RuntimeError(said.strip() or f"cudabuild ended with status {done.returncode}")
    environ, torch = json.loads(done.stdout.splitlines()[-1])
    return environ, torch, said


def _find_torch() -> str | None:
    if "torch" in sys.modules:
        return getattr(sys.modules["torch"], "__file__", None)
    spec = importlib.util.find_spec("torch")
    return spec.origin if spec else None


def _take_over(environ: dict[str, str]) -> None:
    if SETTINGS_VARIABLE not in environ:  # cudabuild stands aside, as for ROCm
        return
    shim = {**json.loads(environ[SETTINGS_VARIABLE]), "owner": process_identity(os.getpid())}
    environ[SETTINGS_VARIABLE] = json.dumps(shim, separators=(",", ":"))
    before = dict(os.environ)
    changed = [name for name in {*before, *environ} if before.get(name) != environ.get(name)]
    for name in set(changed).difference(_NOT_OURS):
        if name in environ:
            os.environ[name] = environ[name]
        else:
            del os.environ[name]
    known = [*before.get("PYTHONPATH", "").split(":"), *sys.path, ""]
    added = [entry for entry in environ.get("PYTHONPATH", "").split(":") if entry not in known]
    sys.path[1:1] = [entry for entry in added if not entry.endswith(STARTUP_FOLDER)]  # by modules
    if SETTINGS_VARIABLE in changed or "CUDA_HOME" in changed:
        _tell_torch()
    gpus = os.environ.get("TORCH_CUDA_ARCH_LIST", "")
    after_import("torch.utils.cpp_extension", lambda builder: repair(builder, gpus))


def _tell_torch() -> None:
    """torch.utils.cpp_extension reads two variables when it is imported, and never again."""
    builder = sys.modules.get("torch.utils.cpp_extension")
    if builder is None:
        return
    known = vars(builder)
    if sys.modules["torch"].version.cuda:
        known["CUDA_HOME"] = os.environ.get("CUDA_HOME") or known["CUDA_HOME"]
    known["CUDNN_HOME"] = os.environ.get("CUDNN_HOME") or os.environ.get("CUDNN_PATH")
    # It builds no extension twice from the same arguments, even if the first try failed.
    entries = getattr(known.get("JIT_EXTENSION_VERSIONER"), "entries", {})
    for name, entry in entries.items():
        entries[name] = entry._replace(hash=None)
