"""The shim that stands in for nvcc."""

from __future__ import annotations

import os
import re

from . import gencode, linking, nvcc_flags
from .context import Context
from .nvcc_line import INPUT, Argument, flatten, parse
from .unit import SOURCE_ENDINGS, Unit, default_output, includes_torch, names_other_files

_QUERIES = {"version", "help", "list-gpu-code", "list-gpu-arch"}
_TO_OBJECT = {"compile", "device-c", "device-w"}
_OTHER_PHASES = {
    *"cuda cubin fatbin ptx optix-ir ltoir preprocess device-link lib".split(),
    *"generate-dependencies generate-nonsystem-dependencies".split(),
}
_MAKES_DEPFILE = {
    "generate-dependencies-with-compile",
    "generate-nonsystem-dependencies-with-compile",
}
_NOT_IN_OBJECT = _MAKES_DEPFILE | {
    *"output-file dependency-output dependency-target-name generate-dependency-targets".split(),
    "threads",
}
_SIDE_EFFECTS = {
    *"keep keep-dir save-temps time fdevice-time-trace output-directory options-file".split(),
    *"verbose clean-targets libdevice-directory".split(),
}


def rewrite(
    words: list[str], context: Context, changes: list[str]
) -> tuple[list[str], Unit | None]:
    """The command to run, and its unit if it compiles one file to one object."""
    nvcc = context.view["nvcc"]
    program = os.path.join(context.view_dir, nvcc["program"])
    before, after = (os.environ.get(f"NVCC_{end}_FLAGS", "") for end in ("PREPEND", "APPEND"))
    given = parse([*before.split(), *words, *after.split()], nvcc)
    names = {argument.name for argument in given}
    if not words or not nvcc["options"] or names & _QUERIES:
        return [program, *words], None

    least = context.build.get("std", 0) if includes_torch(_include_dirs(given)) else 0
    line = nvcc_flags.clean(given, context.view["host_flags"] == "strip", changes)
    line = nvcc_flags.settle_standard(line, least, changes)
    line = _with_real_host_compiler(line, context, changes)
    if context.build.get("narrow"):
        line = gencode.narrow(line, context.build["narrow"], changes)
    if not names & (_TO_OBJECT | _OTHER_PHASES):
        line = _with_run_paths(line, context, changes)
    line += parse(nvcc["extra"], nvcc)

    unit = _unit(line, program, context)
    if flatten(line) == flatten(given):
        argv = [program, *words]
    else:
        argv = [program, *flatten(line)]
        for end in ("PREPEND", "APPEND"):  # they are in the line now
            os.environ.pop(f"NVCC_{end}_FLAGS", None)
    if unit:
        unit.argv = argv
    return argv, unit


def _values(line: list[Argument], *names: str) -> list[str]:
    return [argument.value for argument in line if argument.name in names]


def _items(line: list[Argument], *names: str) -> list[str]:
    return [item for value in _values(line, *names) for item in value.split(",")]


def _include_dirs(line: list[Argument]) -> list[str]:
    return _items(line, "include-path") + _items(line, "system-include")


def _with_real_host_compiler(
    line: list[Argument], context: Context, changes: list[str]
) -> list[Argument]:
    """nvcc gets the compiler itself, not its shim, so that no compile enters twice."""
    line = nvcc_flags.keep_last(line, "compiler-bindir", changes)
    named = _values(line, "compiler-bindir")
    real = context.view["compilers"].get("cxx")
    if not real:
        return line
    if named:
        if not linking.is_forbidden(named[0], context):
            return line
    elif "NVCC_CCBIN" in os.environ or _default_gcc() == context.view["gcc_beside_compiler"]:
        return line
    ours = Argument("compiler-bindir", real[0], ["-ccbin", real[0]])
    return [ours, *(argument for argument in line if argument.name != "compiler-bindir")]


def _default_gcc() -> str:
    from .process import which

    return os.path.realpath(which("gcc", os.environ.get("PATH", "")) or "gcc")


def _with_run_paths(line: list[Argument], context: Context, changes: list[str]) -> list[Argument]:
    removals: list[str] = []
    keep = linking.RunPathFilter(context, removals)
    filtered = []
    for argument in line:
        if argument.name != "linker-options":
            filtered.append(argument)
        elif kept := keep(argument.value):
            filtered.append(Argument(argument.name, kept, ["-Xlinker", kept]))
    changes += removals
    libraries = _items(line, "library") + _values(line, INPUT)
    if "shared" in _values(line, "cudart"):
        libraries.append("cudart")
    folders = [*_items(line, "library-path"), os.path.join(context.view_dir, "lib64")]
    output = "".join(_values(line, "output-file")[-1:])
    paths = linking.run_paths(libraries, folders, output, context)
    changes += [f"added the run path {path}" for path in paths]
    added = [nvcc_flags.to_linker(f"-rpath={path}") for path in paths]
    return (filtered if removals else line) + added


def _unit(line: list[Argument], program: str, context: Context) -> Unit | None:
    names = {argument.name for argument in line}
    sources = _values(line, INPUT)
    if not names & _TO_OBJECT or names & _OTHER_PHASES or "dryrun" in names:
        return None
    if len(sources) != 1 or not sources[0].endswith(SOURCE_ENDINGS):
        return None
    unit = Unit([], sources[0], [default_output(sources[0]), *_values(line, "output-file")][-1])
    unit.is_cuda = True
    unit.flags = flatten([argument for argument in line if argument.name not in _NOT_IN_OBJECT])
    unit.include_dirs = _include_dirs(line)
    unit.uses_torch = includes_torch(unit.include_dirs)
    host = [os.environ.get("NVCC_CCBIN") or _default_gcc(), *_values(line, "compiler-bindir")][-1]
    unit.tools = [program, os.path.join(host, "gcc") if os.path.isdir(host) else host]
    unit.tools += [
        os.path.join(context.view_dir, name)
        for name in ("bin/ptxas", "bin/cudafe++", "bin/nvcc.profile", "nvvm/bin/cicc")
    ]
    if names & _MAKES_DEPFILE:
        beside_object = os.path.splitext(unit.output)[0] + ".d"
        unit.depfile = [beside_object, *_values(line, "dependency-output")][-1]
    unit.dependency_targets = _values(line, "dependency-target-name")
    unit.phony_dependencies = "generate-dependency-targets" in names
    host_flags = re.split(r"[\s,]+", " ".join(_values(line, "compiler-options")))
    unit.debug = bool(names & {"debug", "device-debug", "generate-line-info"}) or "-g" in host_flags
    entries = _values(line, "generate-code")
    unit.architectures = max(1, len({entry.partition(",")[0] for entry in entries}))
    threads = ["1", *_values(line, "threads")][-1]
    asked = int(threads) if threads.isdecimal() else 1
    unit.threads = min(asked or os.cpu_count() or 1, unit.architectures)
    unit.self_contained = not (
        names & _SIDE_EFFECTS or names_other_files([*host_flags, *unit.flags])
    )
    return unit
