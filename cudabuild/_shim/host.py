"""The shim that stands in for the C and C++ compilers."""

from __future__ import annotations

import os

from . import linking, standards
from .context import Context
from .unit import SOURCE_ENDINGS, Unit, default_output, includes_torch, names_other_files

_TAKES_NEXT_WORD = frozenset(
    "-o -I -D -U -L -l -x -B -T -u -z -e -MF -MT -MQ -MJ -include -imacros -isystem -iquote"
    " -idirafter -isysroot -iprefix -iwithprefix -iwithprefixbefore -include-pch --sysroot"
    " --param -Xlinker -Xassembler -Xpreprocessor -Xclang -mllvm -target -aux-info -wrapper".split()
)
_GLUED = ("-isystem", "-iquote", "-idirafter", "-MF", "-MT", "-MQ", "-I", "-L", "-l", "-o")
_NOT_IN_OBJECT = ("-o", "-MF", "-MT", "-MQ", "-MD", "-MMD", "-MP")
_NO_OBJECT = ("-E", "-S", "-M", "-MM", "-fsyntax-only", "-###")
_INPUT = ""


class _Line:
    """A gcc command line as (option, value, words) entries."""

    def __init__(self, words: list[str]) -> None:
        self.entries: list[tuple[str, str, list[str]]] = []
        position = 0
        while position < len(words):
            word = words[position]
            glued = next((option for option in _GLUED if word.startswith(option)), None)
            if word in _TAKES_NEXT_WORD:
                pair = words[position : position + 2]
                self.entries.append((word, "".join(pair[1:]), pair))
            elif glued:
                self.entries.append((glued, word[len(glued) :], [word]))
            else:
                self.entries.append((word if word.startswith("-") else _INPUT, word, [word]))
            position += len(self.entries[-1][2])

    def values(self, *options: str) -> list[str]:
        return [value for wanted in options for name, value, _ in self.entries if name == wanted]

    @property
    def words(self) -> list[str]:
        return [word for _, _, words in self.entries for word in words]


def rewrite(
    role: str, words: list[str], context: Context, changes: list[str]
) -> tuple[list[str], Unit | None]:
    """The command to run, and its unit if it compiles one file to one object."""
    compiler: list[str] = context.view["compilers"][role]
    if not _Line(words).values(_INPUT):
        return [*compiler, *words], None  # a query, such as --version
    _reach_view(context.view_dir)
    line = _Line(_without_interpreter_debug(words, context, changes))
    if includes_torch(line.values("-I", "-isystem")):
        _raise_standard(line, context.build.get("std", 0), changes)
    if line.values(*_NO_OBJECT):
        return [*compiler, *line.words], None
    if line.values("-c"):
        return [*compiler, *line.words], _unit(line, compiler)
    return [*compiler, *_with_run_paths(line, context, changes)], None


def _reach_view(view_dir: str) -> None:
    """A build folder outlives the environment that configured it."""
    for variable, folders in (
        ("CPATH", ["include", "include/cccl"]),
        ("C_INCLUDE_PATH", ["host/include"]),
        ("CPLUS_INCLUDE_PATH", ["host/include"]),
        ("LIBRARY_PATH", ["lib64", "lib64/stubs"]),
    ):
        listed = [folder for folder in os.environ.get(variable, "").split(":") if folder]
        ours = [os.path.join(view_dir, folder) for folder in folders]
        if ours[0] not in listed and os.path.isdir(ours[0]):
            os.environ[variable] = ":".join([*filter(os.path.isdir, ours), *listed])


def _without_interpreter_debug(words: list[str], context: Context, changes: list[str]) -> list[str]:
    """Drop a -g only where it stands inside the interpreter's own CFLAGS."""
    own: list[str] = context.build.get("interpreter_cflags", [])
    if "-g" not in own or len(own) < 2:
        return words
    for start in range(len(words)):
        if words[start : start + len(own)] == own:
            changes.append("dropped the -g of the interpreter's CFLAGS")
            kept = [flag for flag in own if flag != "-g"]
            return words[:start] + kept + words[start + len(own) :]
    return words


def _raise_standard(line: _Line, least: int, changes: list[str]) -> None:
    for index, (name, _, _) in enumerate(line.entries):
        option, _, given = name.partition("=")
        wanted = standards.raised(given, least)
        if option in ("-std", "--std") and wanted != given:
            word = f"-std={wanted}"
            line.entries[index] = (word, word, [word])
            changes.append(f"raised -std={given} to {wanted}, which torch needs")


def _with_run_paths(line: _Line, context: Context, changes: list[str]) -> list[str]:
    if line.values("-static", "-r", "-nostdlib"):
        return line.words
    removals: list[str] = []
    keep = linking.RunPathFilter(context, removals)
    filtered = []
    for name, value, words in line.entries:
        if name != "-Xlinker" and not name.startswith("-Wl,"):
            filtered += words
        elif kept := keep(value if name == "-Xlinker" else name[4:]):
            filtered.append(f"-Wl,{kept}")
    inputs = [word for name in line.values(_INPUT) for word in _from_response_file(name)]
    libraries = _Line(inputs).values("-l") + line.values("-l")
    libraries += [os.path.join(".", name) for name in inputs if ".so" in name]
    output = ["a.out", *line.values("-o")][-1]
    paths = linking.run_paths(libraries, line.values("-L"), output, context)
    changes += removals + [f"added the run path {path}" for path in paths]
    added = [word for path in paths for word in ("-Xlinker", f"-rpath={path}")]
    return (filtered if removals else line.words) + added


def _from_response_file(word: str) -> list[str]:
    if not word.startswith("@") or not os.path.isfile(word[1:]):
        return [word]
    from .nvcc_line import split_options

    with open(word[1:], encoding="utf-8", errors="surrogateescape") as file:
        return split_options(file.read())


def _unit(line: _Line, compiler: list[str]) -> Unit | None:
    sources = line.values(_INPUT)
    if len(sources) != 1 or not sources[0].endswith(SOURCE_ENDINGS):
        return None
    if any("header" in language for language in line.values("-x")):
        return None
    output = [default_output(sources[0]), *line.values("-o")][-1]
    unit = Unit([*compiler, *line.words], sources[0], output)
    unit.flags = compiler[1:] + [
        word for name, _, words in line.entries if name not in _NOT_IN_OBJECT for word in words
    ]
    unit.include_dirs = line.values("-iquote", "-I", "-isystem", "-idirafter")
    unit.uses_torch = includes_torch(unit.include_dirs)
    unit.tools = [compiler[0]]
    if line.values("-MD", "-MMD"):
        unit.depfile = [os.path.splitext(output)[0] + ".d", *line.values("-MF")][-1]
    unit.dependency_targets = line.values("-MT", "-MQ")
    unit.phony_dependencies = bool(line.values("-MP"))
    levels = [name for name, _, _ in line.entries if name.startswith("-g")]
    unit.debug = bool(levels) and levels[-1] != "-g0"
    unit.self_contained = not names_other_files(unit.flags) and not output.startswith(
        ("/dev/", "-")
    )
    return unit
