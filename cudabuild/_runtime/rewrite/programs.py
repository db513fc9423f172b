"""Find a program, and become it."""

from __future__ import annotations

import os

from .search_paths import is_inside

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal
    from collections.abc import Mapping, Sequence
else:
    import _signal as signal  # the public module spends a millisecond on making enums

INSIDE_VARIABLE = "CUDABUILD_SHIM_INSIDE"  # set for a real compiler and all that it starts
# The roles of the compilers' shims above this process, and the wrapper scripts of make and ninja.
CHAIN_VARIABLE = "CUDABUILD_SHIM_CHAIN"
NOT_FOUND = 127
_STDERR = 2
_MOST_VISITS = 4
_MOST_SCRIPT_VISITS = 16  # builds do nest
_NAME_A_SHIM = ("CC", "CXX", "CUDACXX")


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


def is_shim(program: str) -> bool:
    return is_view(os.path.dirname(os.path.dirname(os.path.realpath(program))))


def find_real_tool(name: str, bundled: str, environ: dict[str, str]) -> str | None:
    """Return the first make or ninja that is no shim: one on PATH, or else the bundled one.

    A script may look its own name up on PATH, and so come back here. It is noted in `environ`,
    and tried again only if there is nothing else.
    """
    on_path = [os.path.join(folder, name) for folder in environ.get("PATH", "").split(":")]
    chain = environ.get(CHAIN_VARIABLE, "").split()
    tried: list[tuple[int, int, str, str]] = []  # visits so far, rank, mark, path
    for candidate in filter(is_executable, [*on_path, bundled]):
        if is_shim(candidate):
            continue
        if not _is_script(candidate):
            return os.path.abspath(candidate)
        mark = f"{name}-{os.stat(candidate).st_ino}"
        tried.append((chain.count(mark), len(tried), mark, candidate))
        if mark not in chain:
            break
    if not tried or min(tried)[0] >= _MOST_SCRIPT_VISITS:
        return None
    _, _, mark, script = min(tried)
    environ[CHAIN_VARIABLE] = " ".join([*chain, mark])
    return os.path.abspath(script)


def _is_script(program: str) -> bool:
    try:
        with open(program, "rb") as file:
            return file.read(2) == b"#!"
    except OSError:  # one that cannot be read is no script
        return False


def enter(role: str, stores: Sequence[str], environ: Mapping[str, str]) -> dict[str, str] | None:
    """Give the environment for the real compiler, or None if it only ever calls its shim.

    A wrapper that calls $CXX, or the next nvcc on PATH, finds the shim again. The second time it
    is shown none of ours.
    """
    chain = environ.get(CHAIN_VARIABLE, "").split()
    if chain.count(role) >= _MOST_VISITS:
        return None
    entered = {**environ, CHAIN_VARIABLE: " ".join([*chain, role])}
    if role in chain:
        for name in _NAME_A_SHIM:
            if is_inside(entered.get(name, ""), stores):
                del entered[name]
        path = entered.get("PATH", "").split(":")
        entered["PATH"] = ":".join(folder for folder in path if not is_inside(folder, stores))
    return entered


def original_environment() -> dict[str, str]:
    """Give os.environ without the LC_CTYPE that Python sets in the C locale (PEP 538)."""
    environ = dict(os.environ)
    if environ.get("LC_CTYPE") in ("C.UTF-8", "C.utf8", "UTF-8"):
        try:
            with open("/proc/self/environ", "rb") as file:
                entries = os.fsdecode(file.read()).split("\0")
        except OSError:  # no /proc: it stays
            return environ
        del environ["LC_CTYPE"]
        for name, _, value in (entry.partition("=") for entry in entries):
            if name == "LC_CTYPE":
                environ[name] = value
    return environ


def fill_closed_streams() -> None:
    """After `2>&-`, a write would fail, or go to whatever file was opened next."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= _STDERR:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)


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
