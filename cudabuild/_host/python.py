"""The Python that we build for, which need not be the one that runs us."""

from __future__ import annotations

import ast
import logging
import os
import re
import shlex
from pathlib import Path
from typing import NamedTuple

from .._core.errors import UserError
from .._core.files import read_start
from .._core.process import Environ, run_and_capture, which
from .._core.versions import Version, format_version
from . import container

_log = logging.getLogger(__name__)
_PROBE = """
import os, site, sys, sysconfig
paths, var = sysconfig.get_paths(), sysconfig.get_config_var
print("\\n" + repr(dict(
    python=sys.executable, version=tuple(sys.version_info[:3]), abi=var("SOABI"),
    prefix=sys.prefix, base=getattr(sys, "base_prefix", sys.prefix), site=paths["platlib"],
    path=sys.path, include=paths["include"], cflags=var("CFLAGS"),
    sites=site.getsitepackages(), user=site.ENABLE_USER_SITE and site.getusersitepackages(),
    sees_us=os.path.exists(sys.argv[1]),
    image=os.environ.get("APPTAINER_CONTAINER") or os.environ.get("SINGULARITY_CONTAINER"),
)))
"""


class TargetPython(NamedTuple):
    executable: Path
    version: Version
    abi: str
    prefix: Path
    base_prefix: Path
    site: Path
    path: tuple[Path, ...]
    include: Path
    cflags: tuple[str, ...]
    user_site: Path | None
    site_folders: tuple[Path, ...]  # those whose .pth files it reads

    @property
    def is_venv(self) -> bool:
        return self.prefix != self.base_prefix

    @property
    def markers(self) -> dict[str, str]:
        """The values of PEP 508's markers in which it may differ from the running Python."""
        return {
            "python_version": format_version(self.version[:2]),
            "python_full_version": format_version(self.version),
        }


def probe_python(python: Path, environ: Environ) -> TargetPython:
    """Ask a Python about itself."""
    # Started in /, so that no file of the current folder stands in for the standard library.
    result = run_and_capture([python, "-c", _PROBE, __file__], environ, timeout=60, cwd=Path("/"))
    try:
        facts = ast.literal_eval(result.stdout.strip().rpartition("\n")[2])
        is_elsewhere = facts["image"] != container.image(environ) or not facts["sees_us"]
    except (ValueError, SyntaxError, KeyError, TypeError):
        reason = (result.stderr.strip() or "it printed nothing").splitlines()[-1]
        raise UserError(
            f"{python} does not run as a Python: {reason}",
            "load the module that it was made with, or name another with --python",
        ) from None
    if is_elsewhere:
        raise container.EntersContainer(python, facts["image"])
    return TargetPython(
        executable=Path(facts["python"] or python),
        version=facts["version"],
        abi=facts["abi"] or "",
        prefix=Path(facts["prefix"]),
        base_prefix=Path(facts["base"]),
        site=Path(facts["site"]),
        path=tuple(Path(entry) for entry in facts["path"] if entry),
        include=Path(facts["include"]),
        cflags=tuple((facts["cflags"] or "").split()),
        user_site=Path(facts["user"]) if facts["user"] else None,
        site_folders=tuple(map(Path, filter(None, [facts["user"], *facts["sites"]]))),
    )


def is_python(program: str) -> bool:
    return re.fullmatch(r"(python|pypy)[\d.]*t?", os.path.basename(program)) is not None


def default_python(environ: Environ) -> Path | None:
    return which("python", environ) or which("python3", environ)


def python_of_program(name: str, environ: Environ) -> Path | None:
    """Give the Python that runs a program, or else the one on PATH."""
    program = which(name, environ) if name else None
    return (program and interpreter_of_program(program, environ)) or default_python(environ)


def interpreter_of_program(program: Path, environ: Environ) -> Path | None:
    """Give the program itself if it is a Python, or the Python on its first lines."""
    if is_python(program.name):
        return which(str(program), environ)
    first, second, *_ = [*read_start(program, 4096).splitlines(), "", ""]
    if not first.startswith("#!"):
        return None
    # pip writes a long or spaced path on the second line, behind /bin/sh.
    line = second.removeprefix("'''exec'") if second.startswith("'''exec'") else first[2:]
    try:
        python = next(filter(is_python, shlex.split(line)), None)
    except ValueError as error:
        _log.debug("cannot read the first line of %s: %s", program, error)
        return None
    return which(python, environ) if python else None


def interpreter_at(name: str, environ: Environ) -> Path:
    """Give the Python that is named as a program, or as an environment's folder."""
    path = Path(os.path.abspath(os.path.expanduser(name)))
    if "/" not in name and not path.is_dir():
        return which(name, environ) or path
    return path / "bin/python" if path.is_dir() else path
