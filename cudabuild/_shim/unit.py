"""One source file on its way to one object."""

from __future__ import annotations

import os

SOURCE_ENDINGS = (".c", ".cc", ".cpp", ".cxx", ".c++", ".C", ".cu")

# These read or write files that a dependency list does not name.
_OTHER_FILES = (
    *"-fprofile -fauto-profile -ftest-coverage --coverage -gsplit-dwarf -fplugin -fdump".split(),
    *"-save-temps -fstack-usage -fmodule -fsanitize-ignorelist -fsanitize-blacklist".split(),
    *"-ftime-trace -fopt-info -fcallgraph-info -specs -include-pch -Wp,-M -Wa,-a -MJ".split(),
    *"-fsave-optimization-record -aux-info -wrapper".split(),
)
_BUILD_SYSTEM_PROBES = ("conftest.", "CMakeTmp", "CMakeScratch", "CompilerId", "meson-private")


class Unit:
    def __init__(self, argv: list[str], source: str, output: str) -> None:
        self.argv = argv
        self.source = source
        self.output = output
        self.is_cuda = False
        self.flags: list[str] = []  # all that shapes the object: no output or dependency option
        self.include_dirs: list[str] = []
        self.tools: list[str] = []  # the programs that do the work
        self.depfile = ""  # the dependency file that the build asked for
        self.dependency_targets: list[str] = []
        self.phony_dependencies = False
        self.debug = False
        self.architectures = 1
        self.threads = 1
        self.uses_torch = False
        self.self_contained = True  # the object is all that it writes

    @property
    def is_probe(self) -> bool:
        path = os.path.abspath(self.source)
        folder = os.path.basename(os.path.dirname(path))
        by_setup_script = path.endswith(".c") and folder.startswith("tmp") and len(folder) == 11
        places = f"{path} {os.getcwd()}"
        return by_setup_script or any(mark in places for mark in _BUILD_SYSTEM_PROBES)

    @property
    def is_native(self) -> bool:
        return any("=native" in flag or flag == "native" for flag in self.flags)


def names_other_files(flags: list[str]) -> bool:
    return any(flag.startswith(_OTHER_FILES) or flag.startswith("@") for flag in flags)


def default_output(source: str) -> str:
    return os.path.splitext(os.path.basename(source))[0] + ".o"


def includes_torch(include_dirs: list[str]) -> bool:
    return any(folder.rstrip("/").endswith("torch/include") for folder in include_dirs)
