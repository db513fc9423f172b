"""All that decides an object besides the files it includes, free of one build's folder names."""

from __future__ import annotations

import json
import os

from .context import Context
from .process import which
from .unit import Unit

_SEARCH_VARIABLES = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH")
_VARIABLES = (
    *"GCC_EXEC_PREFIX COMPILER_PATH SOURCE_DATE_EPOCH CCC_OVERRIDE_OPTIONS".split(),
    *"PTXAS_FLAGS CUDAFE_FLAGS OPENCC_FLAGS INCLUDES SYSTEM_INCLUDES CICC_PATH".split(),
)
_VARIABLE_PREFIXES = ("NVCC_", "NVVM", "OMPI_C", "MPICH_C", "I_MPI_C", "CRAY", "PE_", "NIX_C")
_FOR_MAKE = ("NVCC_THREADS", "NVCC_GENCODE")  # nvcc does not read these; they become flags
_PATH_OPTIONS = ("-isystem=", "-isystem", "-iquote", "-idirafter", "-I", "-ccbin=", "")
_LARGEST_SCRIPT = 64 * 1024


class Roots:
    """Stable names for the folders that differ between two builds of the same thing."""

    def __init__(self, context: Context) -> None:
        self.folders: dict[str, str] = {**context.build.get("roots", {}), "view": context.view_dir}
        source = self.folders.get("src")
        if not source or not (os.getcwd() + "/").startswith(source + "/"):
            self.folders["cwd"] = os.getcwd()
        self._longest_first = sorted(self.folders.items(), key=lambda item: -len(item[1]))

    def stable(self, path: str) -> str:
        """`src/a.h` for a file under a root, else its absolute path."""
        path = os.path.join(os.getcwd(), path)
        for name, folder in self._longest_first:
            if path == folder or path.startswith(folder + "/"):
                return name + path[len(folder) :]
        return path

    def actual(self, stable: str) -> str:
        name, slash, rest = stable.partition("/")
        return self.folders[name] + slash + rest if name else stable


def search_dirs(unit: Unit) -> list[str]:
    listed = [folder for name in _SEARCH_VARIABLES for folder in _listed(name)]
    return [os.path.dirname(unit.source) or ".", *unit.include_dirs, *listed]


def _listed(variable: str) -> list[str]:
    return (
        [folder or "." for folder in os.environ[variable].split(":")]
        if (os.environ.get(variable))
        else []
    )


def describe(unit: Unit, roots: Roots, context: Context) -> str:
    assembler = which("as", os.environ.get("PATH", ""))
    facts = {
        "flags": [_stable_flag(flag, roots) for flag in unit.flags],
        "cwd": roots.stable(os.getcwd()),
        "search": {name: [roots.stable(f) for f in _listed(name)] for name in _SEARCH_VARIABLES},
        "resolved": [roots.stable(os.path.realpath(folder)) for folder in search_dirs(unit)],
        "tools": [_identity(tool, roots) for tool in (*unit.tools, assembler or "as")],
        "toolchain": [_stable_flag(fact, roots) for fact in context.view["identity"]],
        "torch": context.build.get("torch") if unit.uses_torch else None,
        "cpu": cpu_identity() if unit.is_native else None,
        "variables": {
            name: value
            for name, value in os.environ.items()
            if name in _VARIABLES or (name.startswith(_VARIABLE_PREFIXES) and name not in _FOR_MAKE)
        },
    }
    return json.dumps(facts, sort_keys=True)


def _stable_flag(flag: str, roots: Roots) -> str:
    """Only search paths and inputs are renamed: a path inside a -D is part of the program."""
    for option in _PATH_OPTIONS:
        if flag.startswith(option + "/"):
            return option + "@" + roots.stable(flag[len(option) :])
    return flag


def _identity(tool: str, roots: Roots) -> list[object]:
    path = os.path.realpath(which(tool, os.environ.get("PATH", "")) or tool)
    try:
        status = os.stat(path)
        name = roots.stable(path)
        if status.st_size <= _LARGEST_SCRIPT:
            with open(path, "rb") as file:
                return [name, file.read().decode("latin-1")]
    except OSError:
        return [roots.stable(path)]
    # A wheel's files get a new time in every environment.
    return [name, status.st_size, 0 if name.startswith("site") else status.st_mtime_ns]


def cpu_identity() -> str:
    """What -march=native stands for on this machine."""
    wanted = ("vendor_id", "cpu family", "model", "flags", "Features", "CPU part", "cache size")
    with open("/proc/cpuinfo", encoding="utf-8", errors="replace") as file:
        first_core = file.read().partition("\n\n")[0]
    return "\n".join(line for line in first_core.splitlines() if line.startswith(wanted))


def shadows(unit: Unit, files: list[str], roots: Roots) -> str:
    """A checksum of where else on the search path each included name exists.

    A dependency list cannot tell that a new header now hides the one that was read.
    """
    import zlib

    folders = [os.path.join(os.getcwd(), folder).rstrip("/") for folder in search_dirs(unit)]
    folders = list(dict.fromkeys(folders))
    listings = [set(os.listdir(folder)) if os.path.isdir(folder) else set() for folder in folders]
    found = set()
    for file in files:
        names = [file[len(folder) + 1 :] for folder in folders if file.startswith(folder + "/")]
        for name in names or _possible_names(file):
            top = name.partition("/")[0]
            for folder, listing in zip(folders, listings):
                other = f"{folder}/{name}"
                if top in listing and other != file and os.path.isfile(other):
                    found.add(roots.stable(other))
    return str(zlib.crc32(os.fsencode("\n".join(sorted(found)))))


def _possible_names(system_header: str) -> list[str]:
    parts = system_header.split("/")
    return ["/".join(parts[-depth:]) for depth in (1, 2, 3)]
