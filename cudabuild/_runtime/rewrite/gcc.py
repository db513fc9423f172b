"""Rewrite a line for the C or C++ compiler."""

from __future__ import annotations

import os

from . import search_paths
from .arguments import INPUT, Argument, flatten, last_value, split_response_file, values
from .changes import Change
from .inputs import RewriteSettings, ViewFacts
from .remembered import with_view_replaced
from .standards import is_below, raise_standard
from .unit import (
    SOURCE_ENDINGS,
    Command,
    Unit,
    default_depfile,
    default_output,
    find_products,
    includes_torch,
)

_TAKES_NEXT_WORD = frozenset(
    "-o -I -D -U -L -l -x -B -T -u -z -e -MF -MT -MQ -MJ -include -imacros -isystem -iquote"
    " -idirafter -isysroot -iprefix -iwithprefix -iwithprefixbefore -include-pch --sysroot"
    " --param -Xlinker -Xassembler -Xpreprocessor -Xclang -mllvm -target -aux-info -wrapper".split()
)
_GLUED = ("-isystem", "-iquote", "-idirafter", "-MF", "-MT", "-MQ", "-I", "-L", "-l", "-o")
_INCLUDE_OPTIONS = ("-iquote", "-I", "-isystem", "-idirafter")  # in the order of the search
_NOT_IN_OBJECT = ("-o", "-MF", "-MT", "-MQ", "-MD", "-MMD", "-MP")
_MAKES_NO_OBJECT = ("-E", "-S", "-M", "-MM", "-fsyntax-only", "-###")
_NEEDS_NO_RUN_PATH = ("-static", "-r", "-nostdlib")
# A package that gives one of these counts on the interpreter's -g.
_SHAPE_DEBUG_INFO = ("-gsplit-dwarf", "-gz", "-gpubnames", "-ggnu-pubnames", "-fdebug-types-")
_NOT_FOR_A_TRACE = (INPUT, "-c", "-x", *_NOT_IN_OBJECT, *_MAKES_NO_OBJECT, "-MG", "-P")
_WRITE_WHILE_PREPROCESSING = ("-Wp,-M", "-save-temps", "-fdump", "-MJ")
_MAX_RESPONSE_FILE_DEPTH = 15


def rewrite(
    compiler: list[str],
    words: list[str],
    view: ViewFacts,
    settings: RewriteSettings,
    environ: dict[str, str],
    former_view: str = "",
) -> Command:
    """Return the command to run in place of `compiler` with `words`.

    `former_view` is the folder of one that `view` stands in for.
    """
    given = expand_response_files(words)
    line = parse(given)
    if not values(line, INPUT):  # a query, such as --version
        return Command(argv=[*compiler, *words], environ=environ)
    changes: list[Change] = []
    renamed = with_view_replaced(given, former_view, view.folder)
    debugs = settings.debug_info == "debug"
    cflags = [] if debugs else list(settings.interpreter_cflags)
    without_debug = _drop_interpreter_debug(renamed, cflags)
    if without_debug != renamed:
        changes.append(Change(kind="dropped-debug"))
    if without_debug != given:
        line = parse(without_debug)
    line, environ = _rank_view_last(line, view, environ)
    if _needs_later_standard(line, compiler, settings.std, environ):
        line = [_raise_if_standard(argument, settings.std, changes) for argument in line]
    if debugs:
        from .debug_info import for_host

        line = for_host(line, environ, changes)
    unit, products = None, []
    if not values(line, *_MAKES_NO_OBJECT):
        ending = ".o" if values(line, "-c") else ""
        output = last_value(line, "-o", "")
        products = find_products(values(line, INPUT), output, ending, _include_dirs(line))
        if ending and given == words:
            unit = _find_unit(line, compiler)
        elif not ending:
            line = _rank_view_libraries_last(line, view.folder, environ)
            if not values(line, *_NEEDS_NO_RUN_PATH):
                line = _fix_run_paths(line, compiler[1:], view, settings, environ, changes)
    result = flatten(line)
    if result[: len(given)] == given:  # a response file may hold more than a line can
        result = [*words, *result[len(given) :]]
    return Command(
        argv=[*compiler, *result], environ=environ, changes=changes, unit=unit, products=products
    )


def parse(words: list[str]) -> list[Argument]:
    """Split a gcc line into arguments. An option without a value is its own name and value."""
    line = []
    position = 0
    while position < len(words):
        word = words[position]
        if word in _TAKES_NEXT_WORD:
            pair = words[position : position + 2]
            argument = Argument(word, "".join(pair[1:]), pair)
        elif word.startswith(_GLUED):
            option = next(option for option in _GLUED if word.startswith(option))
            argument = Argument(option, word[len(option) :], [word])
        else:
            argument = Argument(word if word.startswith("-") else INPUT, word, [word])
        line.append(argument)
        position += len(argument.words)
    return line


def expand_response_files(words: list[str], depth: int = 0) -> list[str]:
    expanded = []
    for word in words:
        if word.startswith("@") and os.path.isfile(word[1:]) and depth < _MAX_RESPONSE_FILE_DEPTH:
            try:
                with open(word[1:], encoding="utf-8", errors="surrogateescape") as file:
                    expanded += expand_response_files(split_response_file(file.read()), depth + 1)
            except OSError:  # the compiler will say so itself
                expanded.append(word)
        else:
            expanded.append(word)
    return expanded


def _include_dirs(line: list[Argument]) -> list[str]:
    return [folder for option in _INCLUDE_OPTIONS for folder in values(line, option)]


def _with_value(argument: Argument, value: str) -> Argument:
    return argument if value == argument.value else parse([argument.name + value])[0]


def _rank_view_last(
    line: list[Argument], view: ViewFacts, environ: dict[str, str]
) -> tuple[list[Argument], dict[str, str]]:
    """Also add the view where it is missing: a build folder outlives the shell that set it up."""
    after_system = values(line, "-idirafter")
    environ, added = search_paths.for_headers(environ, view.folder, view.stores, after_system)
    if not values(line, "-c"):
        environ = search_paths.for_libraries(environ, view.folder)
    ranked = [
        _with_value(argument, search_paths.toolkit_headers_for(argument.value, view.folder))
        if argument.name in ("-I", "-isystem")
        else argument
        for argument in line
    ]
    return ranked + parse(added), environ


def _rank_view_libraries_last(
    line: list[Argument], view_folder: str, environ: dict[str, str]
) -> list[Argument]:
    others = values(line, "-L") + search_paths.split(environ["LIBRARY_PATH"])
    return [
        _with_value(
            argument, search_paths.toolkit_libraries_for(argument.value, view_folder, others)
        )
        if argument.name == "-L"
        else argument
        for argument in line
    ]


def _needs_later_standard(
    line: list[Argument], compiler: list[str], least: int, environ: dict[str, str]
) -> bool:
    standards = [a.name.partition("=")[2] for a in line if a.name.startswith(("-std=", "--std="))]
    if not standards or not is_below(standards[-1], least):
        return False
    folders = _include_dirs(line)
    if not includes_torch(folders):
        return False
    from .torch_headers import reads_torch

    options = [
        argument
        for argument in line
        if argument.name not in _NOT_FOR_A_TRACE
        and not argument.name.startswith(_WRITE_WHILE_PREPROCESSING)
    ]
    inputs = values(line, INPUT)
    sources = [
        name for name in inputs if not name.endswith((".o", ".a")) and ".so" not in name[-12:]
    ]
    return reads_torch(sources, folders, [*compiler, *flatten(options), "-x", "c++"], environ)


def _drop_interpreter_debug(words: list[str], cflags: list[str]) -> list[str]:
    """Drop a -g only where it stands inside the interpreter's own CFLAGS."""
    if "-g" not in cflags or len(cflags) < 2:
        return words
    if any(word.startswith(_SHAPE_DEBUG_INFO) and word not in cflags for word in words):
        return words
    for start in range(len(words)):
        end = start + len(cflags)
        if words[start:end] == cflags:
            return words[:start] + [flag for flag in cflags if flag != "-g"] + words[end:]
    return words


def _raise_if_standard(argument: Argument, least: int, changes: list[Change]) -> Argument:
    option, _, given = argument.name.partition("=")
    if option not in ("-std", "--std"):
        return argument
    wanted = raise_standard(given, least)
    if wanted == given:
        return argument
    changes.append(Change(kind="raised-standard", subject=given, result=wanted))
    return parse([f"-std={wanted}"])[0]


def _fix_run_paths(
    line: list[Argument],
    own_words: list[str],
    view: ViewFacts,
    settings: RewriteSettings,
    environ: dict[str, str],
    changes: list[Change],
) -> list[Argument]:
    """Remove the run paths that lead into a view, and add those that the libraries need."""
    from . import linking

    if linking.lacks_old_nvtx(values(line, "-l"), values(line, "-L"), settings, environ):
        changes.append(Change(kind="dropped-nvtx"))
        line = [one for one in line if (one.name, one.value) != ("-l", linking.OLD_NVTX)]
    run_path_filter = linking.RunPathFilter(view.stores)
    for word in own_words:  # of a CC with arguments
        if word.startswith("-Wl,") and "-rpath" in word and "-rpath-link" not in word:
            run_path_filter.has_run_path = True
    filtered = []
    for argument in line:
        if argument.name == "-Xlinker" or argument.name.startswith("-Wl,"):
            listed = argument.value if argument.name == "-Xlinker" else argument.name[len("-Wl,") :]
            kept = run_path_filter.filter(listed)
            if kept == listed:
                filtered.append(argument)
            elif kept:
                filtered += parse(
                    ["-Xlinker", kept] if argument.name == "-Xlinker" else [f"-Wl,{kept}"]
                )
        else:
            filtered.append(argument)
    libraries = values(line, "-l")
    libraries += [os.path.join(".", name) for name in values(line, INPUT) if ".so" in name]
    output, folders = last_value(line, "-o", "a.out"), values(line, "-L")
    users, ours = linking.run_paths_to_add(
        libraries, folders, output, run_path_filter, view, settings, environ
    )
    if run_path_filter.removed:
        changes.append(Change(kind="removed-run-path"))
        line = filtered
    changes += [Change(kind="added-run-path", subject=path) for path in ours]
    return line + parse([word for path in users + ours for word in ("-Xlinker", f"-rpath={path}")])


def _find_unit(line: list[Argument], compiler: list[str]) -> Unit | None:
    sources = values(line, INPUT)
    if len(sources) != 1 or not sources[0].endswith(SOURCE_ENDINGS):
        return None
    if any("header" in language for language in values(line, "-x")):
        return None
    output = last_value(line, "-o", default_output(sources[0]))
    shaping = [argument for argument in line if argument.name not in _NOT_IN_OBJECT]
    flags = compiler[1:] + flatten(shaping)
    depfile = last_value(line, "-MF", default_depfile(output))
    return Unit(
        source=sources[0],
        output=output,
        flags=flags,
        include_dirs=_include_dirs(line),
        tools=[compiler[0]],
        depfile=depfile if values(line, "-MD", "-MMD") else "",
    )
