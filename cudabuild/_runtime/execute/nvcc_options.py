"""The options of nvcc that are known to be safe: see `line`."""

from __future__ import annotations

from ..rewrite import nvcc_line
from ..rewrite.arguments import INPUT, Argument
from . import gcc_options
from .line import Line, NotRepeatable, unknown_option

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

    from ..rewrite.inputs import NvccFacts

FLAG_VARIABLES = ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS")

# By their long names.
_NOT_IN_OBJECT = ("compile", "output-file", "dependency-output", "threads", "jobserver")
_SKIPS_SYSTEM_HEADERS = "generate-nonsystem-dependencies-with-compile"
_DEPENDENCY_OPTIONS = (
    _SKIPS_SYSTEM_HEADERS,
    *"generate-dependencies-with-compile generate-dependency-targets".split(),
    "dependency-target-name",
)
_PHASES = {"device-c": "-rdc=true", "device-w": "-rdc=false"}  # each is -c and this
_LISTS_OF_PATHS = {"include-path": "-I", "system-include": "-isystem", "pre-include": "-include"}
_LINK_OPTIONS = frozenset(  # which a compile ignores
    """library library-path linker-options nvlink-options archive-options cudart cudadevrt shared
    no-device-link forward-unknown-to-host-linker""".split()
)
_OPTIONS = frozenset(
    """undefine-macro compiler-bindir allow-unsupported-compiler x std machine m64 optimize dopt
    Ofast-compile debug device-debug generate-line-info dlink-time-opt lto gen-opt-lto
    gpu-architecture gpu-code generate-code relocatable-device-code device-c device-w entries
    maxrregcount use_fast_math ftz prec-div prec-sqrt fmad extra-device-vectorization restrict
    default-stream keep-device-functions extensible-whole-program jump-table-density
    device-stack-protector split-compile split-compile-extended no-compress compress-mode
    frandom-seed ftemplate-backtrace-limit ftemplate-depth no-exceptions no-align-double
    no-host-device-initializer-list no-host-device-move-forward expt-relaxed-constexpr
    extended-lambda expt-extended-lambda static-global-template-stub
    device-entity-has-hidden-visibility forward-unknown-to-host-compiler forward-unknown-opts
    disable-warnings Wreorder Wdefault-stream-launch Wmissing-launch-bounds Werror
    Wext-lambda-captures-this Wno-deprecated-declarations Wno-deprecated-gpu-targets
    resource-usage optimization-info display-error-number no-display-error-number diag-error
    diag-suppress diag-warn brief-diagnostics""".split()
)
_PTXAS_OPTIONS = frozenset(
    """-v --verbose -w --disable-warnings -Werror --warning-as-error -O -O0 -O1 -O2 -O3 -O4
    --opt-level -dlcm --def-load-cache -dscm --def-store-cache -flcm --force-load-cache -fscm
    --force-store-cache -maxrregcount --maxrregcount -regUsageLevel --register-usage-level -fmad
    --fmad -warn-spills --warn-on-spills -warn-lmem-usage --warn-on-local-memory-usage
    -warn-double-usage --warn-on-double-precision-use -allow-expensive-optimizations
    --allow-expensive-optimizations -suppress-stack-size-warning --suppress-stack-size-warning
    -disable-optimizer-consts --disable-optimizer-constants -split-compile --split-compile
    true false ca cg cs cv lu wb wt""".split()
)
_FRONT_END_OPTIONS = frozenset(
    """--diag_suppress --diag_warning --diag_error --diag_remark --display_error_number
    --promote_warnings -w""".split()
)
_FATBINARY_OPTIONS = frozenset("-compress-all --compress-all -compress --compress".split())
_INNER_OPTIONS = {
    "ptxas-options": _PTXAS_OPTIONS,
    "-Xcudafe": _FRONT_END_OPTIONS,
    "-Xfatbin": _FATBINARY_OPTIONS | {"-compress-mode", "--compress-mode"},
}


def read_command(
    words: list[str], source: str, nvcc: NvccFacts, environ: Mapping[str, str]
) -> Line:
    """Read nvcc's words, its options files and its variables. Raises NotRepeatable."""
    before, after = (environ.get(name, "").split() for name in FLAG_VARIABLES)
    line = Line()
    for argument in nvcc_line.parse([*before, *words, *after], nvcc):
        name, value = argument.name, argument.value
        if name in _DEPENDENCY_OPTIONS:
            line.dependency_options.append((name, value))
            line.skips_system_headers |= name == _SKIPS_SYSTEM_HEADERS
        elif name not in _NOT_IN_OBJECT and name not in _LINK_OPTIONS:
            line.options += _check(line, argument, source)
            line.preprocessing += [_PHASES[name]] if name in _PHASES else argument.words
    return line


def _check(line: Line, argument: Argument, source: str) -> list[tuple[str, str]]:
    """Note an argument in `line`, and return the options that stand for it in the key."""
    name, value, written = argument.name, argument.value, " ".join(argument.words)
    if "$" in written or "`" in written:
        raise NotRepeatable(f"nvcc has a shell expand {written}")
    if name == INPUT and value == source:
        return [(gcc_options.SOURCE, source)]
    if name in _LISTS_OF_PATHS:
        options = [(_LISTS_OF_PATHS[name], path) for path in value.split(",")]
        gcc_options.check_options(line, [word for option in options for word in option])
        return options
    if name == "define-macro":
        line.macros += [value, *value.split(",")[1:]]
    elif name == "compiler-options":
        gcc_options.check_options(line, _split_list(value))
    elif name == nvcc_line.HOST:
        gcc_options.check_options(line, argument.words)
    elif name in _OPTIONS:
        if "native" in value and name != "compiler-bindir":
            raise NotRepeatable(f"{written} depends on this machine's GPUs")
        line.has_device_debug |= name in ("device-debug", "generate-line-info")
        is_rdc = name == "relocatable-device-code" and value != "false"
        line.is_relocatable |= is_rdc or name == "device-c"
        return [(name, value)]
    else:
        _check_inner_options(argument)
    return [(name, written)]


def _check_inner_options(argument: Argument) -> None:
    """Check what is passed on to ptxas, cudafe++ or fatbinary."""
    spelling, _, glued = argument.words[0].partition("=")
    known = _INNER_OPTIONS.get(argument.name) or _INNER_OPTIONS.get(spelling)
    if known is None:
        raise unknown_option(" ".join(argument.words))
    for word in _split_list(glued or "".join(argument.words[1:])):
        is_value = word.replace("_", "").isalnum()  # a number, or the name of a diagnostic
        if word.partition("=")[0] not in known and not is_value:
            raise unknown_option(f"{spelling} {word}")


def _split_list(text: str) -> list[str]:
    """Split as nvcc does, at commas, and then as the shell does to which it passes the items."""
    if any(character in text for character in ";&|<>*?()[]{}~#\n"):
        raise NotRepeatable(f"nvcc has a shell expand {text}")
    words, word, quote, is_escaped = [], "", "", False
    for character in text:
        if is_escaped:
            if character != ",":
                raise NotRepeatable(f"the quoting in {text} is not understood")
            word, is_escaped = word + character, False
        elif character == "\\":
            is_escaped = True
        elif character in "\"'" and quote in ("", character):
            quote = "" if quote else character
        elif character.isspace() or (character == "," and quote != '"'):
            words.append(word)  # also inside quotes: one word too many only fails the check
            word = ""
        else:
            word += character
    return [word for word in (*words, word) if word]
