"""Containers: being inside one, and a site's `python` or `pip` that enters one."""

from __future__ import annotations

import contextlib
import os
import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from .._core.errors import UserError
from .._core.files import read_start
from .._core.process import Environ, run_and_capture

_MARKS = ("/.singularity.d", "/.dockerenv", "/run/.containerenv")
_ENGINES = ("apptainer", "singularity")
_ENTERS = re.compile(r"\b(apptainer|singularity)\b[^\n]*\b(?:exec|run)\b")
START_SECONDS = 60


class EntersContainer(UserError):
    """The target is out of our reach. `_cli/container.py` writes the command that reaches it."""

    def __init__(self, wrapper: Path, image_path: str | None = None) -> None:
        super().__init__(
            f"{wrapper} enters a container, which sees neither our files nor this shell's toolkit",
            "run cudabuild inside it; `cudabuild doctor` prints the command",
        )
        self.wrapper = wrapper
        self.image = image_path


class Entrance(NamedTuple):
    """A way to run a Python in the container, with more of the host in sight."""

    variables: dict[str, str]  # those of the engine that the wrapper sets
    start: Sequence[str]  # up to `exec`; empty if only the wrapper itself knows the way
    options: Sequence[str]  # the wrapper's own, and the image
    python: str

    def command(self, binds: Sequence[Path], inside: Environ, environ: Environ) -> list[str]:
        """Give all words up to the Python's arguments. `inside`: variables that it must have."""
        is_old = "singularity" in map(os.path.basename, self.start)
        if not self.start:
            is_old = "apptainer" not in read_start(Path(self.python), 1 << 14)
        engine = "SINGULARITY" if is_old else "APPTAINER"
        variables = dict(self.variables)
        for name, value in inside.items():  # the engine has a shell read them
            variables[f"{engine}ENV_{name}"] = re.sub(r"([$`\\])", r"\\\1", value)
        options = [word for path in binds for word in _bind_option(path)]
        if not self.start and binds:
            named = variables.get(f"{engine}_BIND") or environ.get(f"{engine}_BIND")
            variables[f"{engine}_BIND"] = ",".join(filter(None, [named, *map(str, binds)]))
        settings = [f"{name}={value}" for name, value in variables.items()]
        enter = [*self.start, *options, *self.options] if self.start else []
        return [*(["env", *settings] if settings else []), *enter, self.python]


def _bind_option(path: Path) -> list[str]:
    if not re.search('[,:"]', str(path)):
        return ["--bind", str(path)]
    quoted = str(path).replace('"', '""')  # it is read as CSV
    return ["--mount", f'type=bind,"source={quoted}","destination={quoted}"']


def image(environ: Environ) -> str | None:
    return environ.get("APPTAINER_CONTAINER") or environ.get("SINGULARITY_CONTAINER")


def is_inside(environ: Environ) -> bool:
    named = image(environ) or environ.get("NVIDIA_PYTORCH_VERSION")
    return bool(named) or any(map(os.path.exists, _MARKS))


def _shell_script(program: Path) -> str:
    text = read_start(program, 1 << 14)
    return text if text.startswith("#!") and "sh" in text.partition("\n")[0] else ""


def refuse_wrapper(program: Path) -> None:
    if _ENTERS.search(text := _shell_script(program)):
        named = re.search(r"/[^\s'\"$]+\.(?:sif|simg|img)\b", text)
        raise EntersContainer(program, named[0] if named else None)


def entrances(found: EntersContainer, environ: Environ) -> list[Entrance]:
    """Give the ways in, the plainest first."""
    wrapper, ways = found.wrapper, []
    if traced := _trace(wrapper, environ):
        ways.append(traced)
    pythons = [wrapper.with_name(name) for name in ("python", "python3")]
    for python in pythons if wrapper.name.startswith(("pip", "uv", "conda")) else [wrapper]:
        if _shell_script(python):
            return [*ways, Entrance({}, (), (), str(python))]
    return ways or [Entrance({}, ("apptainer", "exec"), [found.image or "IMAGE.sif"], "python3")]


def _trace(wrapper: Path, environ: Environ) -> Entrance | None:
    """Let bash tell the engine's command line, with the script's variables filled in."""
    question = ["bash", "-x", str(wrapper), "--version"]
    lines = run_and_capture(question, {**environ, "PS4": "+ "}, START_SECONDS).stderr.splitlines()
    variables = {}
    for line in lines if _shell_script(wrapper) else ():
        words: list[str] = []
        with contextlib.suppress(ValueError):  # a word with a line break, of another command
            words = shlex.split(line)[1:] if line.startswith("+") else []
        for word in words:
            if setting := re.fullmatch(r"((?:APPTAINER|SINGULARITY)(?:ENV)?_\w+)=(.*)", word):
                variables[setting[1]] = setting[2]
        names = list(map(os.path.basename, words))
        engine = next((place for place, name in enumerate(names) if name in _ENGINES), len(words))
        if "exec" not in words[engine:] or words[-1] != "--version":
            continue
        verb, end = words.index("exec", engine), -4 if words[-3:-1] == ["-m", "pip"] else -2
        folder, program = os.path.split(words[end])
        if re.fullmatch(r"(python|pip|uv)[\d.]*", program):
            python = os.path.join(folder, program if re.match(r"python\d", program) else "python3")
            return Entrance(variables, words[engine : verb + 1], words[verb + 1 : end], python)
    return None
