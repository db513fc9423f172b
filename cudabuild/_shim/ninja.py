"""The shim that stands in for ninja: the one place that sees all of an extension's files."""

from __future__ import annotations

import json
import os

from . import process
from .context import BUILD_VARIABLE, Context

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .unit import Unit

_TORCH_RULE = "\nrule compile\n"


def main(words: list[str], context: Context) -> int:
    program = _real_ninja(context)
    if _is_torch_build(words):
        _mark_lock_as_live()
        if context.build.get("session"):
            remaining = _prepare(program, words, context)
            if remaining is None:
                return 0
            words = remaining
    return process.replace_with([program, *words], dict(os.environ))


def _real_ninja(context: Context) -> str:
    folders = [
        folder
        for folder in os.environ.get("PATH", "").split(":")
        if not os.path.exists(os.path.join(folder, "..", "view.json"))
    ]
    found: str = process.which("ninja", ":".join(folders)) or context.view["ninja"]
    return found


def _is_torch_build(words: list[str]) -> bool:
    if not all(word in ("-v", "-j") or word.isdigit() for word in words):
        return False
    try:
        with open("build.ninja", encoding="utf-8", errors="replace") as file:
            return _TORCH_RULE in file.read(1 << 20)
    except OSError:
        return False


def _mark_lock_as_live() -> None:
    """torch's JIT lock is a bare file. A flock on it shows other nodes that its build lives."""
    import fcntl

    try:
        descriptor = os.open("lock", os.O_RDONLY)
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
        os.set_inheritable(descriptor, True)
    except OSError:
        return


def _prepare(program: str, words: list[str], context: Context) -> list[str] | None:
    """Merge and precompile where that pays. Gives ninja's arguments, or None if all is built."""
    from . import merge, pch

    process.stop_with(context.build.get("owner", ""))
    listing = process.run([program, "-t", "compdb"], dict(os.environ))
    edges = json.loads(listing.stdout) if listing.status == 0 else []
    pending = [edge for edge in edges if not os.path.exists(edge["output"])]
    context.tell(planned=len(pending))
    units = [unit for edge in pending if (unit := _host_unit(edge["command"], context))]
    merged = merge.build(units, context) if context.build.get("merge") else set()
    headers = pch.build([unit for unit in units if unit.output not in merged], context)
    process.stop_watching()
    os.environ[BUILD_VARIABLE] = json.dumps({**context.build, "pch": headers})
    # Admission by memory makes a cautious MAX_JOBS needless, if it sees every compile.
    commands = [edge["command"] for edge in edges if edge["command"]]
    is_admitted = bool(commands) and all(_starts_a_shim(line, context) for line in commands)
    if context.build.get("ninja_jobs") and is_admitted:
        words = [*words, "-j", str(context.build["ninja_jobs"])]
    if not merged:
        return words
    targets = [edge["output"] for edge in edges if edge["output"] not in merged]
    return [*words, *targets] if targets else None


def _starts_a_shim(command: str, context: Context) -> bool:
    import shlex

    shims = [os.path.join(context.view_dir, path) for path in context.view["shims"].values()]
    try:
        return shlex.split(command)[0] in shims
    except (ValueError, IndexError):
        return False


def _host_unit(command: str, context: Context) -> Unit | None:
    import shlex

    from . import host

    try:
        words = shlex.split(command)
    except ValueError:
        return None
    if words[:1] != [os.path.join(context.view_dir, context.view["shims"].get("cxx", ""))]:
        return None
    if "$" in command or "`" in command:  # only a shell knows what these become
        return None
    changes: list[str] = []
    _, unit = host.rewrite("cxx", words[1:], context, changes)
    context.tell(changes=changes)
    return unit if unit and unit.self_contained and not unit.source.endswith(".c") else None
