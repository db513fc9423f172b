"""Read an nvcc command line as nvcc does, given the option table of the nvcc in use."""

from __future__ import annotations

from .arguments import INPUT, Argument, split_options

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .inputs import NvccFacts

# An argument's name is nvcc's long name for the option, INPUT, or one of these.
HOST = "<host>"
UNKNOWN = "<unknown>"

_GLUED_TO_ANY_VALUE = ("-I", "-D", "-U", "-L", "-l", "-o", "-x")
_HOST_WITH_VALUE = frozenset(
    "--param --sysroot -isysroot -iquote -idirafter -imacros -iprefix -z -B -Xassembler"
    " -Xpreprocessor -Xclang -mllvm -MQ -target".split()
)
_HOST_PREFIXES = (
    *"-W -f -m -g -O -B -pedantic -nostd -stdlib= -static-lib -specs= -rtlib= -iquote".split(),
    *"-idirafter -isysroot --param= --sysroot= --gcc-toolchain= --target= -qopenmp".split(),
)
_HOST_WORDS = frozenset(
    "-pthread -pipe -ansi -rdynamic -static -static-pie -pie -no-pie -s --coverage -H"
    " -nodefaultlibs -nostartfiles -shared-libgcc -no-canonical-prefixes --pedantic".split()
)
_MAX_OPTIONS_FILE_DEPTH = 15


def parse(words: list[str], nvcc: NvccFacts, depth: int = 0) -> list[Argument]:
    """Split a line into arguments, with the contents of options files in their place."""
    arguments: list[Argument] = []
    position = 0
    while position < len(words):
        argument = _parse_argument(words[position : position + 2], nvcc)
        position += len(argument.words)
        if argument.name == "options-file" and depth < _MAX_OPTIONS_FILE_DEPTH:
            contents = _read_options_files(argument.value)
            if contents is not None:
                arguments += parse(contents, nvcc, depth + 1)
                continue
        arguments.append(argument)
    return arguments


def _parse_argument(ahead: list[str], nvcc: NvccFacts) -> Argument:
    """Parse the argument that starts at the first of the next two words."""
    word, options = ahead[0], nvcc["options"]
    if not word.startswith("-") or word == "-":
        return Argument(INPUT, word, [word])
    spelling, equals, value = word.partition("=")
    if spelling in options:
        name, takes_value = options[spelling]
        if not takes_value:
            return Argument(name, value, [word])
        written = [word] if equals else ahead
        if not equals:
            value = "".join(ahead[1:])
        if not _belongs_to_host(name, value, nvcc):
            return Argument(name, value, written)
        return Argument(HOST, "", [word])
    if word in _HOST_WITH_VALUE:
        return Argument(HOST, "", ahead)
    short, glued = word[:2], word[2:]
    if short in options and (
        short in _GLUED_TO_ANY_VALUE
        or (short in ("-O", "-t") and glued.isdigit())
        or word in ("-m64", "-m32")
    ):
        return Argument(options[short][0], glued, [word])
    if word in _HOST_WORDS or word.startswith(_HOST_PREFIXES):
        return Argument(HOST, "", [word])
    # Options that --help leaves out, such as -Xcudafe and -Xfatbin, still own their value.
    if not equals and (word.startswith("-X") or word.endswith("-options")):
        return Argument(UNKNOWN, "", ahead)
    return Argument(UNKNOWN, "", [word])


def _belongs_to_host(name: str, value: str, nvcc: NvccFacts) -> bool:
    """Is this the host compiler's option of the same name?"""
    if name == "Werror":
        return not set(value.split(",")) <= set(nvcc["werror"])
    if name == "optimize":
        return not value.isdigit()
    return name == "std" and "++" not in value


def _read_options_files(names: str) -> list[str] | None:
    """Return their words, or None if one cannot be read: nvcc will then say so itself."""
    words = []
    for name in names.split(","):
        try:
            with open(name, encoding="utf-8-sig", errors="surrogateescape") as file:
                words += split_options(file.read())
        except OSError:
            return None
    return words
