"""Put cudabuild in front of an installer that has started somewhere below it.

This runs in the installer's own Python, 3.8 or later, before the installer does.
"""

from __future__ import annotations

import os
import sys

from .python_command import PythonCommand, parse_python_command

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from typing import Any, NoReturn

OUTER_VARIABLE = "CUDABUILD_OUTER"  # what the cudabuild above tells the ones below it
WATCH_VARIABLE = "CUDABUILD_WATCH"  # set wherever an installer is to be handed over
# Its value. sitecustomize knows it: the user had no PYTHONPATH before we added to it.
WATCH_WITHOUT_PYTHONPATH = "unset"
STARTUP_FOLDER = "cudabuild-startup"  # on PYTHONPATH
SHIM_FOLDER = "cudabuild-shims"  # on PATH

# The exit statuses of the question whether cudabuild takes a command.
TAKE, LEAVE, STOP = 0, 3, 4

# Only a command with one of these words is worth the question.
VERBS = {
    "pip": ("install", "wheel", "download"),
    "uv": ("install", "sync", "add", "lock", "build", "run"),
    "setup.py": (
        *("build", "build_ext", "install", "develop"),
        *("bdist", "bdist_wheel", "bdist_egg", "editable_wheel"),
    ),
}
_HOOK_VARIABLE = "CUDABUILD_HOOK"  # as protocol.HOOK_VARIABLE, which is slow to import


def start(words: list[str]) -> None:
    """Become cudabuild in front of this process, or note whether to watch what it starts."""
    command = parse_python_command(words)
    script = "" if command.option else os.path.basename(command.name)
    if WATCH_VARIABLE not in os.environ:
        # The installer above is cudabuild's own, but the package's code may start another.
        if command.is_uv_backend or script in ("_in_process.py", "setup.py"):
            os.environ[WATCH_VARIABLE] = "1"
        return
    argv = [sys.executable, *words[1:]]
    if _is_worth_asking(command, words[command.length :]) and is_taken(argv):
        _become(with_cudabuild(argv))
    if command.tool in ("pip", "build") or script == "__pip-runner__.py":
        del os.environ[WATCH_VARIABLE]  # the pips that it starts for build requirements are its own


def _is_worth_asking(command: PythonCommand, arguments: Sequence[str]) -> bool:
    from importlib.util import find_spec

    is_in_package_build = _HOOK_VARIABLE in os.environ
    if command.is_uv_backend:
        return not is_in_package_build
    if not command.tool or (command.tool in ("setup.py", "build") and is_in_package_build):
        return False  # it has that build's toolchain, and may need its build requirements
    if command.tool in VERBS and not set(arguments) & set(VERBS[command.tool]):
        return False
    if command.option == "m":  # a `build` in the current folder would come before the real one
        is_local = any(map(os.path.isfile, (f"{command.tool}.py", f"{command.tool}/__init__.py")))
        return not is_local and find_spec(command.tool) is not None
    return os.path.isfile(command.name)  # pip before 22.3 runs its own folder, or a zip of it


def read_outer(environ: Mapping[str, str]) -> dict[str, Any]:
    """Give nothing for a value that is absent, damaged, or of another format."""
    import json

    try:
        outer = json.loads(environ.get(OUTER_VARIABLE, ""))
    except ValueError:
        return {}
    return outer if isinstance(outer, dict) and outer.get("format") == 1 else {}


def is_taken(argv: Sequence[str]) -> bool:
    """Ask cudabuild whether this command builds anything. That also shows that it starts here."""
    import subprocess

    question = read_outer(os.environ).get("question")
    if not question:
        return False
    try:
        answer = subprocess.run([*question, *argv], stdin=subprocess.DEVNULL, capture_output=True)
        status, said = answer.returncode, os.fsdecode(answer.stderr).strip()
    except OSError as error:
        status, said = 1, str(error)
    if status == STOP:
        print(said, file=sys.stderr, flush=True)
        os._exit(1)  # `site` would make a fatal error of SystemExit
    if status == LEAVE and said.startswith("cudabuild:"):
        print(said, file=sys.stderr)
    elif status not in (TAKE, LEAVE):
        cause = said.rpartition("\n")[2]
        print(f"cudabuild: cannot start here, so this runs without it: {cause}", file=sys.stderr)
    return status == TAKE


def with_cudabuild(argv: Sequence[str]) -> list[str]:
    return [*read_outer(os.environ)["command"], "run", "--", *argv]


def _become(argv: Sequence[str]) -> NoReturn:
    os.execv(argv[0], list(argv))
