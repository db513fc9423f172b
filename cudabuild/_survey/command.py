"""What kind of command is being wrapped, and for which Python."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from enum import Enum
from pathlib import Path
from typing import NamedTuple

from .._model import Environ
from .._textfile import peek, read_toml
from .programs import ask, which
from .request import TAKES_VALUE


class Kind(Enum):
    PIP = "pip"  # pip install, pip wheel, pip download
    UV_PIP = "uv pip"
    UV_PROJECT = "uv project"  # uv sync, add, run and lock
    FRONTEND = "frontend"  # python -m build, uv build
    CONDA = "conda"  # conda env create, with a pip section
    SETUP = "setup.py"
    NATIVE = "native"  # configure, make, cmake, a build script
    PROGRAM = "program"  # anything else, such as a training run
    NONE = "none"  # no command: env, doctor


INSTALLERS = (Kind.PIP, Kind.UV_PIP, Kind.UV_PROJECT, Kind.FRONTEND)

_PYTHON = re.compile(r"(python|pypy)[\d.]*t?")
_BUILD_TOOLS = re.compile(
    r"g?make|c?cmake3?|ninja|meson|scons|bazel(isk)?|configure(\.py)?|autoreconf|cargo|nvcc"
    r"|cc|c\+\+|g(cc|\+\+)(-\d+)?|clang(\+\+)?|mpi(cc|cxx|c\+\+)"
)
_SHELLS = ("sh", "bash", "dash", "zsh", "csh", "tcsh")
_BUILD_WORDS = re.compile(
    r"(?<![\w.-])(nvcc|g?make|cmake|ninja|bazel|configure|setup\.py|pip3? +(install|wheel)"
    r"|g\+\+|gcc)(?![\w-])|\$\{?(CC|CXX|CUDACXX)\b"
)
_GLOBAL_VALUE_OPTIONS = {
    *"--python --log --proxy --retries --timeout --cache-dir --cert --client-cert".split(),
    *"--trusted-host --exists-action --use-feature --use-deprecated --keyring-provider".split(),
    *"--directory --project --config-file --color --allow-insecure-host --resume-retries".split(),
}


class Command(NamedTuple):
    argv: tuple[str, ...]
    kind: Kind
    verb: str = ""
    start: int = 0  # where the verb's own arguments begin

    @property
    def head(self) -> tuple[str, ...]:
        return self.argv[: self.start]

    @property
    def arguments(self) -> tuple[str, ...]:
        return self.argv[self.start :]

    @property
    def program(self) -> str:
        return os.path.basename(self.argv[0]) if self.argv else ""

    @property
    def makes_wheels(self) -> bool:
        return self.kind is Kind.FRONTEND or self.verb == "wheel" or "bdist_wheel" in self.argv


def split_assignments(argv: Sequence[str]) -> tuple[dict[str, str], list[str]]:
    """Take `env A=1` or a bare `A=1` off the front."""
    words = list(argv)
    if len(words) > 1 and words[0] == "env" and "=" in words[1]:
        words.pop(0)
    assigned = {}
    while len(words) > 1 and (match := re.fullmatch(r"([A-Za-z_]\w*)=(.*)", words[0], re.DOTALL)):
        assigned[match[1]] = match[2]
        words.pop(0)
    return assigned, words


def classify(argv: Sequence[str]) -> Command:
    words = tuple(argv)
    if not words:
        return Command(words, Kind.NONE)
    tool, position = os.path.basename(words[0]), 1
    if _PYTHON.fullmatch(tool):
        tool, position = _python_runs(words)
    verbs = _verbs(words, position)
    names = [words[index] for index in verbs]
    if re.fullmatch(r"pip[\d.]*", tool) and names[:1] in (["install"], ["wheel"], ["download"]):
        return Command(words, Kind.PIP, names[0], verbs[0] + 1)
    if tool == "uv" and names in (["pip", "install"], ["pip", "sync"]):
        return Command(words, Kind.UV_PIP, names[1], verbs[1] + 1)
    if tool == "uv" and names[:1] in (["sync"], ["add"], ["run"], ["lock"]):
        return Command(words, Kind.UV_PROJECT, names[0], verbs[0] + 1)
    if tool == "uv" and names[:1] == ["build"]:
        return Command(words, Kind.FRONTEND, "uv", verbs[0] + 1)
    if tool in ("build", "pyproject-build"):
        return Command(words, Kind.FRONTEND, "build", position)
    if tool in ("conda", "mamba", "micromamba") and {"create", "update", "install"} & set(words):
        return Command(words, Kind.CONDA)
    if tool == "setup.py":
        return Command(words, Kind.SETUP, start=position)
    if _BUILD_TOOLS.fullmatch(tool) or tool == "build.py" or _is_build_script(tool, words):
        return Command(words, Kind.NATIVE, tool, position)
    return Command(words, Kind.PROGRAM)


def _python_runs(words: tuple[str, ...]) -> tuple[str, int]:
    """The module or script that a Python command runs, and where its arguments begin."""
    position = 1
    while position < len(words):
        word = words[position]
        if module := re.fullmatch(r"-[A-Za-z]*?m(.*)", word):
            if module[1]:
                return module[1], position + 1
            return "".join(words[position + 1 : position + 2]), position + 2
        if word in ("-c", "-"):
            break
        if not word.startswith("-"):
            return os.path.basename(word), position + 1
        position += 2 if word in ("-X", "-W") else 1
    return "python", len(words)


def _verbs(words: tuple[str, ...], position: int) -> list[int]:
    found: list[int] = []
    while position < len(words) and len(found) < 2:
        if not words[position].startswith("-"):
            found.append(position)
        position += 2 if words[position] in _GLOBAL_VALUE_OPTIONS else 1
    return found


def _is_build_script(tool: str, words: tuple[str, ...]) -> bool:
    """A shell script is a build if it speaks of one; else it may be a training run."""
    if tool not in _SHELLS and not tool.endswith(".sh"):
        return False
    scripts = [Path(word) for word in (words[1:3] if tool in _SHELLS else words[:1])]
    texts = [peek(path, 1 << 16) for path in scripts if os.path.isfile(path)]
    return bool(_BUILD_WORDS.search("\n".join([*words, *texts])))


def option_value(words: Sequence[str], *names: str) -> str | None:
    found = None
    for word, following in zip(words, [*words[1:], None]):
        name, equals, value = word.partition("=")
        if name in names:
            found = value if equals else following
    return found


def project_folder(command: Command, cwd: Path) -> Path | None:
    """The uv project that a command works on."""
    own = command.argv[: command.start + uv_option_count(command)]
    start = cwd / (option_value(own, "--directory") or "") / (option_value(own, "--project") or "")
    start = Path(os.path.abspath(start))
    return next((f for f in (start, *start.parents) if (f / "pyproject.toml").is_file()), None)


def uv_build_settings(command: Command, cwd: Path) -> Iterator[str]:
    """What a project's [tool.uv] says of builds, as options, for the hook to honour."""
    project = project_folder(command, cwd)
    if project is None or "[tool.uv" not in _pyproject(workspace_folder(project)):
        return
    settings = read_toml(workspace_folder(project) / "pyproject.toml")["tool"]["uv"]
    unisolated = [":all:"] * bool(settings.get("no-build-isolation"))
    for name in (*unisolated, *settings.get("no-build-isolation-package", [])):
        yield f"--no-build-isolation-package={name}"
    for name, requirements in settings.get("extra-build-dependencies", {}).items():
        for item in requirements:
            text = item if isinstance(item, str) else item["requirement"]
            yield f"--extra-build-dependency={name} {text}"


def workspace_folder(project: Path) -> Path:
    roots = (f for f in (project, *project.parents) if "tool.uv.workspace" in _pyproject(f))
    return next(roots, project)


def _pyproject(folder: Path) -> str:
    return peek(folder / "pyproject.toml")


def uv_option_count(command: Command) -> int:
    """How many of the arguments are uv's own: after `uv run`, the rest are the program's."""
    arguments, position = command.arguments, 0
    while command.verb == "run" and position < len(arguments):
        word = arguments[position]
        if not word.startswith("-") or word in ("--", "-", "-m", "--module", "-s", "--script"):
            return position
        position += 2 if word in TAKES_VALUE else 1
    return len(arguments)


def find_python(command: Command, environ: Environ, cwd: Path) -> Path | None:
    """The Python that the command installs into, or runs."""
    program = which(command.argv[0], environ) if command.argv else None
    if command.kind is Kind.UV_PROJECT and (project := project_folder(command, cwd)):
        venv = workspace_folder(project) / environ.get("UV_PROJECT_ENVIRONMENT", ".venv")
        if "--active" in command.argv and environ.get("VIRTUAL_ENV"):
            venv = Path(environ["VIRTUAL_ENV"])
        return venv / "bin/python" if (venv / "bin/python").exists() else None
    if program and command.program == "uv":
        return _python_of_uv(program, command, environ)
    if command.kind is Kind.PIP:
        named = option_value(command.head, "--python") or environ.get("PIP_PYTHON")
        if named:
            return interpreter_at(named, environ)
    if program and _PYTHON.fullmatch(program.name):
        return program
    if program and command.kind not in (Kind.NATIVE, Kind.CONDA):
        beside = program.with_name(re.sub(r"^pip", "python", program.name))
        found = _script_interpreter(program, environ)
        if found or (command.kind is Kind.PIP and beside.exists()):
            return found or beside
    return which("python", environ) or which("python3", environ)


def interpreter_at(name: str, environ: Environ) -> Path:
    """A Python given as a program or as an environment's folder."""
    path = Path(os.path.abspath(os.path.expanduser(name)))
    if "/" not in name and not path.is_dir():
        return which(name, environ) or path
    return path / "bin/python" if path.is_dir() else path


def _python_of_uv(uv: Path, command: Command, environ: Environ) -> Path | None:
    own = command.argv[: command.start + uv_option_count(command)]
    named = option_value(own, "--python", "-p") or environ.get("UV_PYTHON")
    if named and ("/" in named or os.path.isdir(named)):
        return interpreter_at(named, environ)
    system = "--system" in own or environ.get("UV_SYSTEM_PYTHON") in ("1", "true")
    argv = [
        str(uv),
        "python",
        "find",
        "--no-project",
        *["--system"] * system,
        *[named] * bool(named),
    ]
    answer = ask([word for word in argv if word], environ)
    return Path(answer.out.strip()) if answer.status == 0 else None


def _script_interpreter(script: Path, environ: Environ) -> Path | None:
    lines = [*peek(script, 4096).splitlines(), "", ""]
    if not lines[0].startswith("#!"):
        return None
    # pip writes a long or spaced path on the second line, behind /bin/sh.
    line = lines[1][len("'''exec'") :] if lines[1].startswith("'''exec'") else lines[0][2:]
    try:
        words = shlex.split(line)
    except ValueError:
        return None
    python = next((word for word in words if _PYTHON.fullmatch(os.path.basename(word))), None)
    return which(python, environ) if python else None
