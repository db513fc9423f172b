"""Where cudabuild runs, as lines for a report. None of this needs settings or a toolchain."""

from __future__ import annotations

import os
import platform
import re
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from .. import __version__
from .._batch.allocation import job_cores, job_memory, job_variables
from .._core.archs import format_archs
from .._core.files import read_start
from .._core.masking import Masker
from .._core.own_files import PACKAGE_FOLDER
from .._core.process import Environ, run_and_capture, which
from .._core.versions import format_size, format_version
from .._host import container, modules
from .._host.machine import survey_machine

_BUILD_VARIABLE = re.compile(
    r"(LD_LIBRARY_|LD_RUN_|LIBRARY_|C|C_INCLUDE_|CPLUS_INCLUDE_|CMAKE_PREFIX_|PYTHON|)PATH"
    r"|CC|CXX|(C|CXX|CPP|LD)FLAGS|LD_PRELOAD|PYTHONHOME|VIRTUAL_ENV|CONDA_PREFIX|TMPDIR|MAX_JOBS"
    r"|(CUDA(?!BUILD)|NVCC|TORCH_)\w*|(CUDNN|NCCL)_(HOME|ROOT|DIR|PATH)"
)
_PROGRAMS = ("python", "python3", "pip", "uv", "nvcc", "gcc", "g++", "cmake", "ninja")


def row(name: str, text: object) -> str:
    return f"{name:<10} {text or 'none'}"


def installation_lines() -> Iterator[str]:
    yield row("version", __version__)
    yield row("folder", PACKAGE_FOLDER)
    yield row("runs on", f"Python {platform.python_version()}  {sys.executable}")
    yield row("date", time.strftime("%Y-%m-%d %H:%M:%S %z"))


def host_lines(environ: Environ) -> Iterator[str]:
    system = os.uname()
    release = re.search(r'(?m)^PRETTY_NAME="?([^"\n]*)', read_start(Path("/etc/os-release")))
    yield row("name", system.nodename)
    yield row("user", f"{environ.get('USER', '')} ({os.geteuid()})".strip())
    kernel = f"Linux {system.release}, {system.machine}, {' '.join(platform.libc_ver())}"
    yield row("system", f"{release[1]}, {kernel}" if release else kernel)
    yield row("container", container.image(environ) or (container.is_inside(environ) and "yes"))
    machine = survey_machine(environ, job_cores(environ), job_memory(environ))
    yield row("cores", f"{machine.cores.amount}  ({machine.cores.origin})")
    yield row("memory", f"{format_size(machine.memory.amount)}  ({machine.memory.origin})")
    yield row("gpus", format_archs(machine.gpus))
    yield row("driver", format_version(machine.driver))


def job_lines(environ: Environ) -> Iterator[str]:
    yield from (f"{name}={value}" for name, value in job_variables(environ).items())


def module_lines(environ: Environ) -> Iterator[str]:
    system = modules.find_system(environ)
    yield row("loaded", " ".join(modules.loaded_names(environ)))
    yield row("path", environ.get("MODULEPATH"))
    if system:
        _, out, said = run_and_capture([*system.command, "python", "--version"], environ)
        version = re.search(r"(?:Version|Release|VERSION)\W+(\d[\d.]*)", said + out)
        title = "Lmod" if system.is_lmod else "Environment Modules"
        yield row("system", f"{title} {version[1] if version else '?'}  {system.command[-1]}")


def variable_lines(environ: Environ, masker: Masker) -> Iterator[str]:
    """What a plain build would go by."""
    chosen = {name: environ[name] for name in sorted(environ) if _BUILD_VARIABLE.fullmatch(name)}
    yield from (f"{name}={value}" for name, value in masker.data(chosen).items())
    yield from (f"{name} is {path}" for name in _PROGRAMS if (path := which(name, environ)))
