"""Rewrite a line for nvcc."""

from __future__ import annotations

import os

from . import gencode, linking, nvcc_flags
from .arguments import INPUT, Argument, flatten, last_value, values
from .changes import Change
from .inputs import RewriteSettings, ViewFacts
from .nvcc_line import parse
from .programs import which
from .unit import (
    SOURCE_ENDINGS,
    Command,
    Unit,
    default_depfile,
    default_output,
    includes_torch,
    uses_other_files,
)

_FLAG_VARIABLES = ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS")
_QUERIES = {"version", "help", "list-gpu-code", "list-gpu-arch"}
_MAKES_OBJECT = {"compile", "device-c", "device-w"}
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
_DEBUG_OPTIONS = {"debug", "device-debug", "generate-line-info"}
_INNER_TOOLS = ("bin/ptxas", "bin/cudafe++", "bin/nvcc.profile", "nvvm/bin/cicc")


def rewrite(
    words: list[str], view: ViewFacts, settings: RewriteSettings, environ: dict[str, str]
) -> Command:
    """Return the command to run in place of nvcc with `words`."""
    program = os.path.join(view.folder, view.nvcc["program"])
    before, after = (environ.get(name, "").split() for name in _FLAG_VARIABLES)
    given = parse([*before, *words, *after], view.nvcc)
    names = {argument.name for argument in given}
    if not words or not view.nvcc["options"] or names & _QUERIES:
        return Command(argv=[program, *words], environ=environ)

    changes: list[Change] = []
    least_standard = settings.std if includes_torch(_include_dirs(given)) else 0
    line = nvcc_flags.forward_host_flags(given, view.host_flags == "strip", changes)
    line = nvcc_flags.settle_standard(line, least_standard, changes)
    line = _use_real_host_compiler(line, view, environ, changes)
    line = gencode.restore_for_torch(line, environ.get("TORCH_CUDA_ARCH_LIST", ""), changes)
    if settings.narrow:
        line = gencode.narrow(line, settings.narrow, changes)
    if not names & (_MAKES_OBJECT | _OTHER_PHASES):
        line = _fix_run_paths(line, view, settings, environ, changes)
    line = line + parse(view.nvcc["extra"], view.nvcc)

    unit = _find_unit(line, program, view.folder, environ)
    if flatten(line) != flatten(given):
        words = flatten(line)  # which holds the variables' flags too
        environ = {name: value for name, value in environ.items() if name not in _FLAG_VARIABLES}
    return Command(argv=[program, *words], environ=environ, changes=changes, unit=unit)


def _list_items(line: list[Argument], name: str) -> list[str]:
    return [item for value in values(line, name) for item in value.split(",")]


def _include_dirs(line: list[Argument]) -> list[str]:
    return _list_items(line, "include-path") + _list_items(line, "system-include")


def _default_gcc(environ: dict[str, str]) -> str:
    return os.path.realpath(which("gcc", environ))


def _use_real_host_compiler(
    line: list[Argument], view: ViewFacts, environ: dict[str, str], changes: list[Change]
) -> list[Argument]:
    """Give nvcc the compiler itself, not its shim, so that no compile enters twice."""
    line = nvcc_flags.keep_last(line, "compiler-bindir", changes)
    named = values(line, "compiler-bindir")
    real = view.compilers.get("cxx")
    if not real:
        return line
    if named:
        if not linking.is_build_only(named[0], view.stores):
            return line
    elif "NVCC_CCBIN" in environ or _default_gcc(environ) == view.gcc_beside_compiler:
        return line
    ours = Argument("compiler-bindir", real[0], ["-ccbin", real[0]])
    return [ours, *(argument for argument in line if argument.name != "compiler-bindir")]


def _fix_run_paths(
    line: list[Argument],
    view: ViewFacts,
    settings: RewriteSettings,
    environ: dict[str, str],
    changes: list[Change],
) -> list[Argument]:
    """Remove the run paths that lead into a view, and add those that the libraries need."""
    run_path_filter = linking.RunPathFilter(view.stores)
    filtered = []
    for argument in line:
        if argument.name != "linker-options":
            filtered.append(argument)
        elif kept := run_path_filter.filter(argument.value):
            filtered.append(Argument(argument.name, kept, ["-Xlinker", kept]))
    libraries = _list_items(line, "library") + values(line, INPUT)
    if "shared" in values(line, "cudart"):
        libraries.append("cudart")
    folders = [*_list_items(line, "library-path"), os.path.join(view.folder, "lib64")]
    files = linking.find_libraries(libraries, folders, environ)
    paths = linking.needed_run_paths(files, last_value(line, "output-file", ""), view, settings)
    if run_path_filter.has_removed:
        changes.append(Change(kind="removed-run-path"))
        line = filtered
    changes += [Change(kind="added-run-path", subject=path) for path in paths]
    return line + [nvcc_flags.to_linker(f"-rpath={path}") for path in paths]


def _find_unit(
    line: list[Argument], program: str, view_folder: str, environ: dict[str, str]
) -> Unit | None:
    names = {argument.name for argument in line}
    sources = values(line, INPUT)
    if not names & _MAKES_OBJECT or names & _OTHER_PHASES or "dryrun" in names:
        return None
    if len(sources) != 1 or not sources[0].endswith(SOURCE_ENDINGS):
        return None
    output = last_value(line, "output-file", default_output(sources[0]))
    flags = flatten([argument for argument in line if argument.name not in _NOT_IN_OBJECT])
    host_flags = " ".join(_list_items(line, "compiler-options")).split()
    inner_tools = [os.path.join(view_folder, name) for name in _INNER_TOOLS]
    depfile = last_value(line, "dependency-output", default_depfile(output))
    return Unit(
        source=sources[0],
        output=output,
        flags=flags,
        include_dirs=_include_dirs(line),
        tools=[program, _host_compiler(line, environ), *inner_tools],
        depfile=depfile if names & _MAKES_DEPFILE else "",
        dependency_targets=values(line, "dependency-target-name"),
        phony_dependencies="generate-dependency-targets" in names,
        debug=bool(names & _DEBUG_OPTIONS) or "-g" in host_flags,
        self_contained=not names & _SIDE_EFFECTS and not uses_other_files(host_flags + flags),
        is_cuda=True,
        threads=_count_threads(line),
    )


def _host_compiler(line: list[Argument], environ: dict[str, str]) -> str:
    default = environ.get("NVCC_CCBIN") or _default_gcc(environ)
    host = last_value(line, "compiler-bindir", default)
    return os.path.join(host, "gcc") if os.path.isdir(host) else host


def _count_threads(line: list[Argument]) -> int:
    """Return how many compiles nvcc runs at once: --threads, but one an architecture at most."""
    architectures = {entry.partition(",")[0] for entry in values(line, "generate-code")}
    written = last_value(line, "threads", "1")
    asked = int(written) if written.isdecimal() else 1
    if asked == 0:
        asked = os.cpu_count() or 1
    return max(1, min(asked, len(architectures)))
