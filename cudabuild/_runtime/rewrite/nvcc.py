"""Rewrite a line for nvcc."""

from __future__ import annotations

import os

from . import gencode, linking, nvcc_flags, search_paths
from .arguments import INPUT, Argument, flatten, last_value, values
from .changes import Change
from .inputs import RewriteSettings, ViewFacts
from .nvcc_line import HOST, parse
from .programs import CHAIN_VARIABLE, which
from .remembered import with_view_replaced
from .retarget import retarget
from .standards import is_below
from .unit import (
    SOURCE_ENDINGS,
    Command,
    Unit,
    default_depfile,
    default_output,
    find_products,
    includes_torch,
)

_FLAG_VARIABLES = ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS")
_QUERIES = {"version", "help", "list-gpu-code", "list-gpu-arch"}
_MAKES_OBJECT = {"compile", "device-c", "device-w"}
_ONLY_DEPFILE = {"generate-dependencies", "generate-nonsystem-dependencies"}
_OTHER_PHASES = _ONLY_DEPFILE | {
    *"cuda cubin fatbin ptx optix-ir ltoir preprocess device-link lib".split()
}
_MAKES_DEPFILE = {
    "generate-dependencies-with-compile",
    "generate-nonsystem-dependencies-with-compile",
}
_NOT_IN_OBJECT = _MAKES_DEPFILE | {
    *"output-file dependency-output dependency-target-name generate-dependency-targets".split(),
    "threads",
}
_ENDINGS = {"cubin": ".cubin", "fatbin": ".fatbin", "ptx": ".ptx", "optix-ir": ".optixir"}
_MAKES_NOTHING = _ONLY_DEPFILE | {"dryrun", "preprocess"}
_FOR_PREPROCESSOR = {
    "include-path": "-I",
    "system-include": "-isystem",
    "define-macro": "-D",
    "undefine-macro": "-U",
    "pre-include": "-include",
}
_CMAKES_FIRST_TEST = "CMakeCUDACompilerId.cu"
_INNER_TOOLS = ("bin/ptxas", "bin/cudafe++", "bin/nvcc.profile", "nvvm/bin/cicc")


def rewrite(
    words: list[str],
    view: ViewFacts,
    settings: RewriteSettings,
    environ: dict[str, str],
    former_view: str = "",
) -> Command:
    """Return the command to run in place of nvcc with `words`.

    `former_view` is the folder of one that `view` stands in for.
    """
    program = os.path.join(view.folder, view.nvcc["program"])
    before, after = (environ.get(name, "").split() for name in _FLAG_VARIABLES)
    given = parse([*before, *words, *after], view.nvcc)
    names = {argument.name for argument in given}
    if not words or not view.nvcc["options"] or names & _QUERIES:
        return Command(argv=[program, *words], environ=environ)

    changes: list[Change] = []
    line = given
    if former_view:
        line = parse(with_view_replaced(flatten(given), former_view, view.folder), view.nvcc)
    line = line + parse(view.nvcc["extra"], view.nvcc)
    line = nvcc_flags.forward_host_flags(line, view.host_flags == "strip", changes)
    line = _use_real_host_compiler(line, view, environ, changes)
    line, environ = _rank_view_headers_last(line, view, environ)
    needs_later = _needs_later_standard(line, view, settings.std, environ)
    line = nvcc_flags.settle_standard(line, settings.std if needs_later else 0, changes)
    line = gencode.restore_for_torch(line, environ.get("TORCH_CUDA_ARCH_LIST", ""), changes)
    if settings.targets:
        line = retarget(line, settings, changes)
    if settings.narrow:
        line = gencode.narrow(line, settings.narrow, changes)
    if settings.debug_info:
        from .debug_info import for_nvcc

        line = for_nvcc(line, settings.debug_info, changes)
    is_link = not names & (_MAKES_OBJECT | _OTHER_PHASES)
    if is_link or "device-link" in names:
        line, environ = _rank_view_libraries_last(line, view.folder, environ)
    if is_link:
        line = _fix_run_paths(line, view, settings, environ, changes)

    unit = _find_unit(line, program, view.folder, environ)
    unit, other = (unit, None) if _makes_one_object(line) else (None, unit)
    products = []
    if not names & _MAKES_NOTHING:
        ending = next((_ENDINGS[name] for name in _ENDINGS if name in names), ".o")
        output, inputs = last_value(line, "output-file", ""), values(line, INPUT)
        products = find_products(inputs, output, "" if is_link else ending, _include_dirs(line))
    if flatten(line) != flatten(given):
        words = flatten(line)  # which holds the variables' flags too
        environ = {name: value for name, value in environ.items() if name not in _FLAG_VARIABLES}
    return Command(
        argv=[program, *words],
        environ=environ,
        changes=changes,
        unit=unit,
        other_unit=other,
        products=products,
    )


def _list_items(line: list[Argument], name: str) -> list[str]:
    return [item for value in values(line, name) for item in value.split(",")]


def _include_dirs(line: list[Argument]) -> list[str]:
    return _list_items(line, "include-path") + _list_items(line, "system-include")


def _host_words(line: list[Argument]) -> list[str]:
    """Give what goes to the host compiler, by -Xcompiler or because nvcc forwards it."""
    forwarded = flatten([argument for argument in line if argument.name == HOST])
    return " ".join(_list_items(line, "compiler-options")).split() + forwarded


def _with_folders(argument: Argument, option: str, folders: list[str]) -> Argument:
    value = ",".join(folders)
    return argument if value == argument.value else Argument(argument.name, value, [option, value])


def _rank_view_headers_last(
    line: list[Argument], view: ViewFacts, environ: dict[str, str]
) -> tuple[list[Argument], dict[str, str]]:
    host = _host_words(line)
    after_system = [
        word[len("-idirafter") :] or following
        for word, following in zip(host, [*host[1:], ""])
        if word.startswith("-idirafter")
    ]
    environ, added = search_paths.for_headers(environ, view.folder, view.stores, after_system)
    ranked = []
    for argument in line:
        if argument.name in ("include-path", "system-include"):
            listed = argument.value.split(",")
            folders = [search_paths.toolkit_headers_for(folder, view.folder) for folder in listed]
            argument = _with_folders(argument, _FOR_PREPROCESSOR[argument.name], folders)
        ranked.append(argument)
    return ranked + [nvcc_flags.to_host_compiler(word) for word in added], environ


def _rank_view_libraries_last(
    line: list[Argument], view_folder: str, environ: dict[str, str]
) -> tuple[list[Argument], dict[str, str]]:
    environ = search_paths.for_libraries(environ, view_folder)
    on_path = search_paths.split(environ["LIBRARY_PATH"])
    others, ranked = _list_items(line, "library-path") + on_path, []
    for argument in line:
        if argument.name == "library-path":
            listed = argument.value.split(",")
            folders = [search_paths.toolkit_libraries_for(f, view_folder, others) for f in listed]
            argument = _with_folders(argument, "-L", folders)
        ranked.append(argument)
    merged = f"{view_folder}/lib64"
    if values(line, "library") and merged in on_path:  # nvlink reads no LIBRARY_PATH
        ranked.append(Argument("library-path", merged, [f"-L{merged}"]))
    return ranked, environ


def _needs_later_standard(
    line: list[Argument], view: ViewFacts, least: int, environ: dict[str, str]
) -> bool:
    host, folders = _host_words(line), _include_dirs(line)
    standards = values(line, "std")[-1:] + [
        w[len("-std=") :] for w in host if w.startswith("-std=")
    ]
    if not any(is_below(standard, least) for standard in standards) or not includes_torch(folders):
        return False
    from .torch_headers import reads_torch

    sources = [name for name in values(line, INPUT) if name.endswith(SOURCE_ENDINGS)]
    # The host compiler alone, since nvcc -E takes one architecture and is slow to start.
    options = [f"-std={standards[0]}", "-D__NVCC__"]
    if "cu" in values(line, "x") or any(name.endswith(".cu") for name in sources):
        options += ["-D__CUDACC__", "-include", "cuda_runtime.h"]
    for argument in line:
        if option := _FOR_PREPROCESSOR.get(argument.name):
            options += [word for item in argument.value.split(",") for word in (option, item)]
    options += [word for word in host if word.startswith(("-D", "-U", "-I")) and word[2:]]
    preprocessor = [_host_compiler(line, environ), *options, "-x", "c++"]
    return reads_torch(sources, folders, preprocessor, environ)


def _default_gcc(environ: dict[str, str]) -> str:
    return os.path.realpath(which("gcc", environ))


def _use_real_host_compiler(
    line: list[Argument], view: ViewFacts, environ: dict[str, str], changes: list[Change]
) -> list[Argument]:
    """Give nvcc the compiler itself, not its shim, so that no compile enters twice."""
    line = nvcc_flags.keep_last(line, "compiler-bindir", changes)
    named = values(line, "compiler-bindir")
    real = view.compilers.get("cxx")
    if not real or (real[1:] and not real[1].startswith("-")):  # nvcc takes no `distcc g++`
        return line
    if "cxx" in environ.get(CHAIN_VARIABLE, "").split():  # that compiler is what calls nvcc
        return line
    program = real[0]
    if named == [program] and _CMAKES_FIRST_TEST in map(os.path.basename, values(line, INPUT)):
        # CMake links with what this line links with, and that must add our run paths.
        program = os.path.join(view.folder, view.shims["cxx"])
    elif named:
        if not search_paths.is_inside(named[0], view.stores):
            return line
    elif "NVCC_CCBIN" in environ or _default_gcc(environ) == view.gcc_beside_compiler:
        return line
    ours = Argument("compiler-bindir", program, ["-ccbin", program])
    return [ours, *(argument for argument in line if argument.name != "compiler-bindir")]


def _fix_run_paths(
    line: list[Argument],
    view: ViewFacts,
    settings: RewriteSettings,
    environ: dict[str, str],
    changes: list[Change],
) -> list[Argument]:
    """Remove the run paths that lead into a view, and add those that the libraries need."""
    folders = [
        *_list_items(line, "library-path"),
        f"{view.folder}/{search_paths.TOOLKIT_LIBRARIES}",
    ]
    if linking.lacks_old_nvtx(values(line, "library"), folders, settings, environ):
        changes.append(Change(kind="dropped-nvtx"))
        line = [one for one in line if (one.name, one.value) != ("library", linking.OLD_NVTX)]
    run_path_filter = linking.RunPathFilter(view.stores)
    for word in _host_words(line):  # only to see whether there is one
        if word in ("-rpath", "--rpath") or "-rpath=" in word or "-rpath," in word:
            run_path_filter.has_run_path = True
    filtered = []
    for argument in line:
        if argument.name != "linker-options":
            filtered.append(argument)
        elif kept := run_path_filter.filter(argument.value):
            filtered.append(Argument(argument.name, kept, ["-Xlinker", kept]))
    libraries = _list_items(line, "library") + values(line, INPUT)
    if "shared" in values(line, "cudart"):
        libraries.append("cudart")
    output = last_value(line, "output-file", "")
    users, ours = linking.run_paths_to_add(
        libraries, folders, output, run_path_filter, view, settings, environ
    )
    if run_path_filter.removed:
        changes.append(Change(kind="removed-run-path"))
        line = filtered
    changes += [Change(kind="added-run-path", subject=path) for path in ours]
    return line + [nvcc_flags.to_linker(f"-rpath={path}") for path in users + ours]


def _makes_one_object(line: list[Argument]) -> bool:
    names = {argument.name for argument in line}
    return (
        bool(names & _MAKES_OBJECT) and not names & _OTHER_PHASES and len(values(line, INPUT)) == 1
    )


def _find_unit(
    line: list[Argument], program: str, view_folder: str, environ: dict[str, str]
) -> Unit | None:
    """Give none for a line that could not be tried again with a copy of its sources."""
    names = {argument.name for argument in line}
    sources = [name for name in values(line, INPUT) if name.endswith(SOURCE_ENDINGS)]
    if not sources or names & {"dryrun", "run", "preprocess"}:
        return None
    output = last_value(line, "output-file", default_output(sources[0]))
    flags = flatten([argument for argument in line if argument.name not in _NOT_IN_OBJECT])
    inner_tools = [os.path.join(view_folder, name) for name in _INNER_TOOLS]
    depfile = last_value(line, "dependency-output", default_depfile(output))
    has_depfile = bool(names & (_MAKES_DEPFILE | _ONLY_DEPFILE))
    if has_depfile and not _makes_one_object(line):  # the copies' names must be taken out of it
        named = values(line, "output-file") if names & _ONLY_DEPFILE else []
        named += values(line, "dependency-output")
        if len(named) != 1 or len(sources) != 1:
            return None
        depfile = named[0]
    return Unit(
        source=sources[0],
        output=output,
        flags=flags,
        include_dirs=_include_dirs(line),
        tools=[program, _host_compiler(line, environ), *inner_tools],
        depfile=depfile if has_depfile else "",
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
