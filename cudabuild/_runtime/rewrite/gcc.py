"""Rewrite a line for the C or C++ compiler."""

from __future__ import annotations

import os

from .arguments import INPUT, Argument, flatten, last_value, split_options, values
from .changes import Change
from .inputs import RewriteSettings, ViewFacts
from .standards import raise_standard
from .unit import (
    SOURCE_ENDINGS,
    Command,
    Unit,
    default_depfile,
    default_output,
    includes_torch,
    uses_other_files,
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
_VIEW_FOLDERS = {
    "CPATH": ("include", "include/cccl"),
    "C_INCLUDE_PATH": ("host/include",),
    "CPLUS_INCLUDE_PATH": ("host/include",),
    "LIBRARY_PATH": ("lib64", "lib64/stubs"),
}


def rewrite(
    compiler: list[str],
    words: list[str],
    view: ViewFacts,
    settings: RewriteSettings,
    environ: dict[str, str],
) -> Command:
    """Return the command to run in place of `compiler` with `words`."""
    line = parse(words)
    if not values(line, INPUT):  # a query, such as --version
        return Command(argv=[*compiler, *words], environ=environ)
    environ = _with_view_on_search_paths(environ, view.folder)
    changes: list[Change] = []
    without_debug = _drop_interpreter_debug(words, list(settings.interpreter_cflags))
    if without_debug != words:
        changes.append(Change(kind="dropped-debug"))
        line = parse(without_debug)
    if includes_torch(values(line, "-I", "-isystem")):
        line = [_raise_if_standard(argument, settings.std, changes) for argument in line]
    unit = None
    if not values(line, *_MAKES_NO_OBJECT):
        if values(line, "-c"):
            unit = _find_unit(line, compiler)
        elif not values(line, *_NEEDS_NO_RUN_PATH):
            line = _fix_run_paths(line, view, settings, environ, changes)
    return Command(argv=[*compiler, *flatten(line)], environ=environ, changes=changes, unit=unit)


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


def _with_view_on_search_paths(environ: dict[str, str], view_folder: str) -> dict[str, str]:
    """Add the view's folders where missing: a build folder outlives the shell that set it up."""
    extended = dict(environ)
    for variable, names in _VIEW_FOLDERS.items():
        listed = [folder for folder in environ.get(variable, "").split(":") if folder]
        ours = [os.path.join(view_folder, name) for name in names]
        if ours[0] not in listed and os.path.isdir(ours[0]):
            extended[variable] = ":".join([*filter(os.path.isdir, ours), *listed])
    return extended


def _drop_interpreter_debug(words: list[str], cflags: list[str]) -> list[str]:
    """Drop a -g only where it stands inside the interpreter's own CFLAGS."""
    if "-g" not in cflags or len(cflags) < 2:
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
    view: ViewFacts,
    settings: RewriteSettings,
    environ: dict[str, str],
    changes: list[Change],
) -> list[Argument]:
    """Remove the run paths that lead into a view, and add those that the libraries need."""
    from . import linking

    run_path_filter = linking.RunPathFilter(view.stores)
    filtered = []
    for argument in line:
        if argument.name == "-Xlinker" or argument.name.startswith("-Wl,"):
            listed = argument.value if argument.name == "-Xlinker" else argument.name[len("-Wl,") :]
            if kept := run_path_filter.filter(listed):
                filtered += parse([f"-Wl,{kept}"])
        else:
            filtered.append(argument)
    inputs = [word for name in values(line, INPUT) for word in _expand_response_file(name)]
    libraries = values(parse(inputs), "-l") + values(line, "-l")
    libraries += [os.path.join(".", name) for name in inputs if ".so" in name]
    files = linking.find_libraries(libraries, values(line, "-L"), environ)
    paths = linking.needed_run_paths(files, last_value(line, "-o", "a.out"), view, settings)
    if run_path_filter.has_removed:
        changes.append(Change(kind="removed-run-path"))
        line = filtered
    for path in paths:
        changes.append(Change(kind="added-run-path", subject=path))
        line = line + parse(["-Xlinker", f"-rpath={path}"])
    return line


def _expand_response_file(word: str) -> list[str]:
    if not word.startswith("@") or not os.path.isfile(word[1:]):
        return [word]
    with open(word[1:], encoding="utf-8", errors="surrogateescape") as file:
        return split_options(file.read())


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
    debug_levels = [argument.name for argument in line if argument.name.startswith("-g")]
    return Unit(
        source=sources[0],
        output=output,
        flags=flags,
        include_dirs=[folder for option in _INCLUDE_OPTIONS for folder in values(line, option)],
        tools=[compiler[0]],
        depfile=depfile if values(line, "-MD", "-MMD") else "",
        dependency_targets=values(line, "-MT") + values(line, "-MQ"),
        phony_dependencies=bool(values(line, "-MP")),
        debug=bool(debug_levels) and debug_levels[-1] != "-g0",
        self_contained=not uses_other_files(flags) and not output.startswith(("/dev/", "-")),
    )
