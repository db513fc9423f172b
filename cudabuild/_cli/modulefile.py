"""`cudabuild modulefile`."""

from __future__ import annotations

import os
import re
import shlex
import sys
from pathlib import Path

from .. import __version__
from .._core.errors import UserError
from .._core.own_files import cudabuild_command
from .._driver.survey import Call
from .parser import Parsed

_WHATIS = "Build CUDA extensions from the loaded modules"
_HELP = "Put cudabuild in front of a build command: cudabuild pip install flash-attn"


def main(call: Call, parsed: Parsed) -> int:
    """Only a folder that holds our command and nothing else may go on PATH."""
    script, folder = Path(sys.prefix, "bin/cudabuild"), Path(sys.prefix, "share/cudabuild/bin")
    if not (folder / "cudabuild").exists():
        try:
            folder.mkdir(parents=True, exist_ok=True)
            (folder / "cudabuild").write_text(launcher(script.with_name("python")))
            (folder / "cudabuild").chmod(0o755)
        except OSError as error:
            raise UserError(
                f"cannot make {folder}: {error.strerror}",
                "run this as the owner of the installation",
            ) from None
    print(modulefile_text(parsed.options.format, str(folder)), end="")
    return 0


def launcher(python: Path) -> str:
    program = python if os.path.exists(python) else sys.executable
    command = shlex.join(cudabuild_command(str(program)))
    return f'#!/bin/sh\nexec {command} "$@"\n'


def modulefile_text(language: str, folder: str) -> str:
    if language == "lua":
        quoted = re.sub(r'[\\"\n]', r"\\\g<0>", folder)
        lines = [
            f'help("{_HELP}")',
            f'whatis("Description: {_WHATIS}")',
            f'whatis("Version: {__version__}")',
        ]
        return "\n".join([*lines, f'prepend_path("PATH", "{quoted}")', ""])
    quoted = re.sub(r'[\\"$\[\]{}]', r"\\\g<0>", folder)
    lines = [
        "#%Module1.0",
        f'proc ModulesHelp {{}} {{ puts stderr "{_HELP}" }}',
        f'module-whatis "{_WHATIS}"',
    ]
    return "\n".join([*lines, f'prepend-path PATH "{quoted}"', ""])
