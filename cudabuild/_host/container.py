"""Containers: being inside one, and a site's `python` that enters one."""

from __future__ import annotations

import os
import re
import shlex
from pathlib import Path

from .._core.errors import UserError
from .._core.files import read_start
from .._core.own_files import PACKAGE_FOLDER
from .._core.process import Environ

_MARKS = ("/.singularity.d", "/.dockerenv", "/run/.containerenv")
_ENTERS = re.compile(r"\b(apptainer|singularity)\b[^\n]*\b(?:exec|run)\b")


def image(environ: Environ) -> str | None:
    return environ.get("APPTAINER_CONTAINER") or environ.get("SINGULARITY_CONTAINER")


def is_inside(environ: Environ) -> bool:
    named = image(environ) or environ.get("NVIDIA_PYTORCH_VERSION")
    return bool(named) or any(map(os.path.exists, _MARKS))


def refuse_wrapper(program: Path, argv: tuple[str, ...]) -> None:
    text = read_start(program, 1 << 14)
    if text.startswith("#!") and "sh" in text.partition("\n")[0] and _ENTERS.search(text):
        named = re.search(r"/[^\s'\"$]+\.(?:sif|simg|img)\b", text)
        raise wrapper_error(program, named[0] if named else None, "python3", argv)


def wrapper_error(
    wrapper: Path, image_path: str | None, python: str, argv: tuple[str, ...]
) -> UserError:
    package = PACKAGE_FOLDER
    engine = _ENTERS.search(read_start(wrapper, 1 << 14))
    tool = os.path.basename(argv[0]) if argv else ""
    inside = list(argv) or ["doctor"]
    if tool.startswith(("pip", "python")):
        inside = [python, *(["-m", "pip"] if tool.startswith("pip") else []), *argv[1:]]
    enter = [engine[1] if engine else "apptainer", "exec", "--bind", str(package.parent)]
    return UserError(
        f"{wrapper} enters a container, where this machine's toolkit and our files may not exist",
        "run cudabuild inside it: "
        + shlex.join([*enter, image_path or "IMAGE.sif", python, str(package), *inside]),
    )
