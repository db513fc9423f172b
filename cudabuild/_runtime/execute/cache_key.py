"""All that decides an object besides the files it includes, free of one build's folder names."""

from __future__ import annotations

import json
import os

from ..rewrite.programs import which
from ..rewrite.unit import Unit

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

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

    def __init__(self, roots: Mapping[str, str], view_folder: str) -> None:
        self.folders = {**roots, "view": view_folder}
        source = self.folders.get("src")
        if not source or not (os.getcwd() + "/").startswith(source + "/"):
            self.folders["cwd"] = os.getcwd()
        self._longest_first = sorted(self.folders.items(), key=lambda item: -len(item[1]))

    def stable(self, path: str) -> str:
        """Return `src/a.h` for a file under a root, else its absolute path."""
        path = os.path.join(os.getcwd(), path)
        for name, folder in self._longest_first:
            if path == folder or path.startswith(folder + "/"):
                return name + path[len(folder) :]
        return path

    def actual(self, stable: str) -> str:
        """Undo `stable`. Raises KeyError for a root that this build does not have."""
        name, slash, rest = stable.partition("/")
        return self.folders[name] + slash + rest if name else stable


def make_key(
    unit: Unit, roots: Roots, environ: dict[str, str], toolchain: list[str], torch: str
) -> str:
    """Return the unit's key. `toolchain` and `torch` are the identities of those."""
    search_paths = {
        name: [roots.stable(folder) for folder in _split_search_path(environ, name)]
        for name in _SEARCH_VARIABLES
    }
    resolved = [os.path.realpath(folder) for folder in _search_folders(unit, environ)]
    facts = {
        "flags": [_stable_flag(flag, roots) for flag in unit.flags],
        "cwd": roots.stable(os.getcwd()),
        "search": search_paths,
        "resolved": [roots.stable(folder) for folder in resolved],
        "tools": [_tool_identity(which(tool, environ), roots) for tool in (*unit.tools, "as")],
        "toolchain": [_stable_flag(fact, roots) for fact in toolchain],
        "torch": torch if unit.uses_torch else None,
        "cpu": cpu_identity() if unit.is_native else None,
        "variables": {name: value for name, value in environ.items() if _shapes_objects(name)},
    }
    return json.dumps(facts, sort_keys=True)


def _shapes_objects(variable: str) -> bool:
    if variable in _FOR_MAKE:
        return False
    return variable in _VARIABLES or variable.startswith(_VARIABLE_PREFIXES)


def _search_folders(unit: Unit, environ: dict[str, str]) -> list[str]:
    folders = [os.path.dirname(unit.source) or ".", *unit.include_dirs]
    for name in _SEARCH_VARIABLES:
        folders += _split_search_path(environ, name)
    return folders


def _split_search_path(environ: dict[str, str], variable: str) -> list[str]:
    if not environ.get(variable):
        return []
    return [folder or "." for folder in environ[variable].split(":")]


def _stable_flag(flag: str, roots: Roots) -> str:
    """Rename only search paths and inputs: a path inside a -D is part of the program."""
    for option in _PATH_OPTIONS:
        if flag.startswith(option + "/"):
            return option + "@" + roots.stable(flag[len(option) :])
    return flag


def _tool_identity(tool: str, roots: Roots) -> list[object]:
    """Identify a script by its text, and a binary by its size and time."""
    path = os.path.realpath(tool)
    try:
        status = os.stat(path)
        name = roots.stable(path)
        if status.st_size <= _LARGEST_SCRIPT:
            with open(path, "rb") as file:
                return [name, file.read().decode("latin-1")]
    except OSError:  # this toolkit has no such tool
        return [roots.stable(path)]
    # A wheel's files get a new time in every environment.
    return [name, status.st_size, 0 if name.startswith("site") else status.st_mtime_ns]


def cpu_identity() -> str:
    """Return what -march=native stands for on this machine."""
    wanted = ("vendor_id", "cpu family", "model", "flags", "Features", "CPU part", "cache size")
    with open("/proc/cpuinfo", encoding="utf-8", errors="replace") as file:
        first_core = file.read().partition("\n\n")[0]
    return "\n".join(line for line in first_core.splitlines() if line.startswith(wanted))


def shadow_checksum(unit: Unit, files: list[str], roots: Roots, environ: dict[str, str]) -> str:
    """Return a checksum of where else on the search path each included name exists.

    A dependency list cannot tell that a new header now hides the one that was read.
    """
    import zlib

    searched = _search_folders(unit, environ)
    folders = [os.path.join(os.getcwd(), folder).rstrip("/") for folder in searched]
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
    """Guess how a header was included, when it lies in one of the compiler's own folders."""
    parts = system_header.split("/")
    return ["/".join(parts[-depth:]) for depth in (1, 2, 3)]
