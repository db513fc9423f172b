"""Find a program, and become it."""

from __future__ import annotations

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal
    from collections.abc import Mapping
else:
    import _signal as signal  # the public module spends a millisecond on making enums

INSIDE_VARIABLE = "CUDABUILD_SHIM_INSIDE"  # set for a real compiler and all that it starts
NOT_FOUND = 127


def compiler_environment(environ: Mapping[str, str]) -> dict[str, str]:
    return {**environ, INSIDE_VARIABLE: "1"}


def is_executable(path: str) -> bool:
    return os.path.isfile(path) and os.access(path, os.X_OK)


def which(name: str, environ: Mapping[str, str]) -> str:
    """Return the program's path, or its name as given if PATH does not have it."""
    if "/" not in name:
        for folder in environ.get("PATH", "").split(":"):
            candidate = os.path.join(folder, name)
            if is_executable(candidate):
                return candidate
    return name


def is_view(folder: str) -> bool:
    return os.path.exists(os.path.join(folder, "view.json"))


def find_real_ninja(bundled: str, environ: Mapping[str, str]) -> str | None:
    """Return the first ninja that is no view's shim: one on PATH, or else the bundled one."""
    on_path = [os.path.join(folder, "ninja") for folder in environ.get("PATH", "").split(":")]
    for candidate in filter(is_executable, [*on_path, bundled]):
        prefix = os.path.dirname(os.path.dirname(os.path.realpath(candidate)))
        if not is_view(prefix):
            return os.path.abspath(candidate)
    return None


def replace_process(argv: list[str], environ: Mapping[str, str]) -> int:
    """Become `argv`. Returns an exit status only when it cannot be started."""
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    try:
        os.execve(which(argv[0], environ), argv, environ)
    except OSError as error:
        say(f"cannot run {argv[0]}: {error.strerror}. Is its module loaded?")
    return NOT_FOUND


def say(text: str) -> None:
    os.write(2, os.fsencode(f"cudabuild: {text}\n"))
