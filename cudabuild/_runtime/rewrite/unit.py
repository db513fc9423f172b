"""The result of a rewrite: a command, and what it compiles."""

from __future__ import annotations

import os

from .record import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from .changes import Change

SOURCE_ENDINGS = (".c", ".cc", ".cpp", ".cxx", ".c++", ".C", ".cu")

_BUILD_SYSTEM_PROBES = ("conftest.", "CMakeTmp", "CMakeScratch", "CompilerId", "meson-private")
_TEMPORARY_NAME_LENGTH = len("tmp") + 8  # as tempfile.mkdtemp makes them


class Unit(Record):
    """One source file on its way to one object."""

    source: str
    output: str
    flags: list[str]  # all that shapes the object: no output or dependency option
    include_dirs: list[str]
    tools: list[str]  # the programs that do the work
    depfile: str  # the dependency file that the build asked for, if any
    is_cuda: bool = False
    threads: int = 1

    @property
    def uses_torch(self) -> bool:
        return includes_torch(self.include_dirs)

    @property
    def is_probe(self) -> bool:
        """Is it a build system's test of the compiler, and no part of the product?"""
        path = os.path.abspath(self.source)
        folder = os.path.basename(os.path.dirname(path))
        is_temporary = folder.startswith("tmp") and len(folder) == _TEMPORARY_NAME_LENGTH
        return (is_temporary and path.endswith(".c")) or is_probe(path)  # as setup scripts do

    @property
    def is_native(self) -> bool:
        """Is it compiled for this machine's own CPU or GPU?"""
        return any("=native" in flag or flag == "native" for flag in self.flags)


class Product(Record):
    """An object or a binary that a line writes."""

    output: str
    inputs: list[str]
    is_link: bool
    uses_torch: bool


class Command(Record):
    argv: list[str]
    environ: dict[str, str]
    changes: Sequence[Change] = ()
    unit: Unit | None = None  # if it compiles one file to one object
    other_unit: Unit | None = None  # else its first source: such a line can only be repaired
    products: Sequence[Product] = ()


def is_probe(path: str) -> bool:
    """Does it belong to a test of the compiler by CMake, Meson or configure?"""
    places = f"{path} {os.getcwd()}"
    return any(mark in places for mark in _BUILD_SYSTEM_PROBES)


def find_products(
    inputs: list[str], output: str, ending: str, include_dirs: list[str]
) -> list[Product]:
    """`output`: what -o names, if anything. `ending`: that of the default; empty for a link."""
    if output or not ending:
        made = {output or "a.out": inputs}
    else:
        made = {os.path.splitext(os.path.basename(name))[0] + ending: [name] for name in inputs}
    made |= {target: files for name, files in made.items() if (target := _final_name(name))}
    uses_torch = includes_torch(include_dirs)
    return [
        Product(output=name, inputs=files, is_link=not ending, uses_torch=uses_torch)
        for name, files in made.items()
        if not name.startswith(("/dev/null", "/dev/std", "/dev/fd/", "/proc/", "-"))
    ]


def _final_name(output: str) -> str:
    """Give make's target, where the compiler is known to write under another name."""
    folder, name = os.path.split(output)
    if os.path.basename(folder) == ".libs" and name.endswith(".o"):  # libtool
        return os.path.join(os.path.dirname(folder), name[: -len(".o")] + ".lo")
    return output[: -len(".tmp")] if name.endswith(".tmp") else ""


def default_output(source: str) -> str:
    return os.path.splitext(os.path.basename(source))[0] + ".o"


def default_depfile(output: str) -> str:
    return os.path.splitext(output)[0] + ".d"


def includes_torch(include_dirs: list[str]) -> bool:
    return any(folder.rstrip("/").endswith("torch/include") for folder in include_dirs)
