"""Stop a compile against the torch of an installer's temporary environment.

It comes to that where the hook was lost: a script replaced PYTHONPATH, or ran `python -I -m pip`.
"""

from __future__ import annotations

import os
import re
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Mapping, Sequence

_TEMPORARY_TORCH = r"/((pip-)?build-env-[^/]+|builds-v\d+/\.tmp[^/]+)/.*-packages/torch(?=/include)"


def refuse_foreign_torch(argv: Sequence[str], environ: Mapping[str, str]) -> None:
    """Exit with the cause and the fix, if this compiler line reads such a torch."""
    candidates = (word for word in argv if "/torch/include" in word and "build" in word)
    torch = next(filter(None, (re.search(_TEMPORARY_TORCH, word) for word in candidates)), None)
    installer = torch and _find_installer()
    if not (torch and installer):
        return
    import shlex

    from .handover import read_outer

    folder, words = installer
    again = shlex.join([*read_outer(environ).get("typed", ["cudabuild"]), *words])
    sys.exit(
        "cudabuild: error [hook-not-called]: this extension would be built against a torch that "
        f"the installer has fetched for the build ({torch[1]}), not the installed one\n"
        f"  fix: (cd {shlex.quote(folder)} && {again})\n"
        "  note: the installer did not load cudabuild's hook from PYTHONPATH; in a script, put "
        "cudabuild in front of that line"
    )


def _find_installer() -> tuple[str, list[str]] | None:
    """Give the folder and the words of the installer above, if cudabuild can serve its command."""
    from .python_command import parse_python_command

    for process, words in _ancestors():
        name = os.path.basename(words[0])
        if name == "uv":
            is_served = {"pip", "sync", "add", "build"} & set(words) and "tool" not in words
            return (os.readlink(f"{process}/cwd"), words) if is_served else None
        if not name.startswith(("python", "pypy")):
            continue
        command = parse_python_command(words)
        arguments = words[command.length :]
        if command.name.endswith("__pip-runner__.py") and "--prefix" in arguments:
            return None  # a build requirement, which is used with that very torch
        if command.tool in ("pip", "build"):
            return os.readlink(f"{process}/cwd"), [words[0], "-m", command.tool, *arguments]
    return None


def _ancestors() -> Iterator[tuple[str, list[str]]]:
    """Yield the folder in /proc and the command line of each process above this one."""
    number = os.getppid()
    while number > 1:
        process = f"/proc/{number}"
        try:
            with open(f"{process}/cmdline", "rb") as line, open(f"{process}/stat", "rb") as stat:
                words = os.fsdecode(line.read()).split("\0")[:-1]
                number = int(stat.read().rpartition(b")")[2].split()[1])
        except OSError:  # another user's, which hidepid hides
            return
        if words:
            yield process, words
