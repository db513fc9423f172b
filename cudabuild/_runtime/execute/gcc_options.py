"""The options of gcc and clang that are known to be safe: see `line`."""

from __future__ import annotations

import os

from .line import Line, NotRepeatable, unknown_option

SOURCE = "<source>"
FOLDER_OPTIONS = ("-I", "-isystem", "-iquote", "-idirafter")
HEADER_OPTIONS = ("-include", "-imacros")

_SEARCH_OPTIONS = ("--sysroot", "-isysroot", "-target", "--target", "--gcc-toolchain", "-B")
_LINK_OPTIONS = ("-Xlinker", "-L", "-l")  # which a compile ignores
_OUTPUT_OPTIONS = ("-o", "-MF")
_TARGET_OPTIONS = ("-MT", "-MQ")
_DEPENDENCY_FLAGS = ("-MD", "-MMD", "-MP")
_WITH_VALUE = (
    *FOLDER_OPTIONS,
    *HEADER_OPTIONS,
    *_SEARCH_OPTIONS,
    *_LINK_OPTIONS,
    *_OUTPUT_OPTIONS,
    *_TARGET_OPTIONS,
    *"-D -U -x --param -Xassembler -Xpreprocessor".split(),
)
_SEARCH_FLAGS = ("-nostdinc", "-nostdinc++", "-stdlib=libc++", "-stdlib=libstdc++")
_FLAGS = frozenset(
    """-w -ansi -pedantic -pedantic-errors --pedantic -pthread -pipe -undef -shared -static -s -pie
    -no-pie -rdynamic -static-libgcc -static-libstdc++ -shared-libgcc -nostdlib -Qunused-arguments
    -O -O0 -O1 -O2 -O3 -O4 -Os -Oz -Og -Ofast -g -g0 -g1 -g2 -g3 -ggdb -ggdb0 -ggdb1 -ggdb2 -ggdb3
    -gdwarf -gdwarf-2 -gdwarf-3 -gdwarf-4 -gdwarf-5 -gdwarf32 -gdwarf64 -gz -gz=zlib -gz=zstd
    -gz=none -gline-tables-only -gcolumn-info -gno-column-info -gstrict-dwarf
    -grecord-gcc-switches -gno-record-gcc-switches""".split()
)
# What may follow -f or -fno-, with or without =VALUE.
_FEATURES = frozenset(
    """PIC pic PIE pie plt common semantic-interposition visibility visibility-inlines-hidden
    tls-model function-sections data-sections zero-initialized-in-bss ident gnu-unique weak
    exceptions non-call-exceptions rtti unwind-tables asynchronous-unwind-tables threadsafe-statics
    use-cxa-atexit sized-deallocation aligned-new aligned-allocation abi-version abi-compat-version
    permissive char8_t concepts coroutines elide-constructors implicit-templates operator-names
    access-control ms-extensions gnu89-inline gnu-keywords asm builtin freestanding hosted
    signed-char unsigned-char short-enums short-wchar pack-struct dollars-in-identifiers
    lax-vector-conversions ext-numeric-literals input-charset exec-charset
    template-depth template-backtrace-limit constexpr-depth constexpr-steps constexpr-ops-limit
    constexpr-loop-limit bracket-depth track-macro-expansion
    wrapv trapv strict-overflow strict-aliasing strict-enums strict-flex-arrays lifetime-dse
    delete-null-pointer-checks omit-frame-pointer optimize-sibling-calls
    fast-math math-errno trapping-math rounding-math signaling-nans signed-zeros finite-math-only
    unsafe-math-optimizations associative-math reciprocal-math cx-limited-range float-store
    fp-contract fp-model fp-exception-behavior excess-precision single-precision-constant
    inline inline-functions inline-small-functions inline-limit keep-inline-functions
    unroll-loops unroll-all-loops peel-loops unswitch-loops split-loops prefetch-loop-arrays
    tree-vectorize tree-loop-vectorize tree-slp-vectorize vectorize slp-vectorize vect-cost-model
    tree-pre tree-vrp tree-loop-distribute-patterns gcse ipa-pta ipa-sra ipa-icf ipa-cp-clone
    devirtualize merge-constants merge-all-constants expensive-optimizations schedule-insns
    schedule-insns2 rename-registers reorder-blocks-and-partition jump-tables toplevel-reorder
    align-functions align-loops align-jumps align-labels
    lto lto-partition fat-lto-objects use-linker-plugin use-ld random-seed
    openmp openmp-simd openacc instrument-functions
    stack-protector stack-protector-strong stack-protector-all stack-clash-protection stack-check
    cf-protection hardened trivial-auto-var-init zero-call-used-regs sanitize sanitize-recover
    sanitize-trap sanitize-address-use-after-scope
    debug-prefix-map file-prefix-map macro-prefix-map debug-types-section standalone-debug
    limit-debug-info var-tracking var-tracking-assignments eliminate-unused-debug-types
    message-length max-errors error-limit show-column color-diagnostics
    ansi-escape-codes caret-diagnostics diagnostics-color diagnostics-urls diagnostics-show-option
    diagnostics-show-caret diagnostics-show-template-tree diagnostics-plain-output
    concepts-diagnostics-depth""".split()
)
_FEATURE_FAMILIES = ("builtin-", "template-depth-")
_NOT_MACHINE_OPTIONS = ("-mllvm", "-module", "-migrate")
_ASSEMBLER_FLAGS = frozenset(
    """--noexecstack --execstack --64 --32 -W --no-warn --fatal-warnings --compress-debug-sections
    --nocompress-debug-sections --generate-missing-build-notes --gdwarf-4 --gdwarf-5""".split()
)


def read_command(words: list[str], source: str) -> Line:
    """Read the words after the compiler's name. Raises NotRepeatable."""
    line = Line()
    for name, value, written in _split(words):
        if name in _DEPENDENCY_FLAGS or name in _TARGET_OPTIONS:
            line.dependency_options.append((name, value))
            line.skips_system_headers |= name == "-MMD"
        elif name != "-c" and name not in _OUTPUT_OPTIONS:
            if name == source:
                line.options.append((SOURCE, source))
            else:
                _check(line, name, value, written)
                line.options.append((name, value))
            line.preprocessing += written
    return line


def check_options(line: Line, words: list[str]) -> None:
    """Check options that reach the compiler through another option, and note them in `line`."""
    for name, value, written in _split(words):
        _check(line, name, value, written)


def _split(words: list[str]) -> list[tuple[str, str, list[str]]]:
    """Return each option's name, its value, and its words."""
    options = []
    remaining = iter(words)
    for word in remaining:
        if word in _WITH_VALUE:
            value = next(remaining, "")
            options.append((word, value, [word, value]))
        elif word.startswith("--"):
            name, _, value = word.partition("=")
            options.append((name, value, [word]))
        elif word.startswith(_WITH_VALUE) and not word.startswith(("-include-", "-isystem-")):
            name = next(name for name in _WITH_VALUE if word.startswith(name))
            options.append((name, word[len(name) :], [word]))
        else:
            options.append((word, "", [word]))
    return options


def _check(line: Line, name: str, value: str, written: list[str]) -> None:
    if name in FOLDER_OPTIONS:
        line.add_folder(value)
    elif name in HEADER_OPTIONS:
        line.forced_headers.append(value)
    elif name == "-D":
        line.macros.append(value)
    elif name in _SEARCH_OPTIONS or name in _SEARCH_FLAGS:
        if name == "-B":
            _check_program_folder(value)
        line.search_flags += written
    elif name == "-Xpreprocessor":
        check_options(line, [value])
    elif name.startswith("-Wp,"):
        check_options(line, name.split(",")[1:])
    elif name == "-Xassembler" or name.startswith("-Wa,"):
        for flag in name.split(",")[1:] or [value]:
            if flag.partition("=")[0] not in _ASSEMBLER_FLAGS and not flag.startswith("-m"):
                raise unknown_option(f"the assembler's {flag}")
    elif name.startswith("-m") and not name.startswith(_NOT_MACHINE_OPTIONS):
        line.is_native |= "=native" in name
        line.search_flags.append(name)  # it may choose another set of libraries
    elif not _only_shapes_code(name, value):
        raise unknown_option(" ".join(written))


def _only_shapes_code(name: str, value: str) -> bool:
    if name == "-x":
        return value in ("c", "c++")
    if name.startswith("-f"):
        feature = name[2:].removeprefix("no-").partition("=")[0]
        return feature in _FEATURES or feature.startswith(_FEATURE_FAMILIES)
    if name in _FLAGS or name in _LINK_OPTIONS or name in ("-U", "--param", "--std"):
        return True
    return name.startswith(("-W", "-std="))


def _check_program_folder(folder: str) -> None:
    """conda's Python names a folder with -B that holds only a linker."""
    if not os.path.isdir(folder) or any(
        not name.startswith(("ld", "README")) for name in os.listdir(folder)
    ):
        raise NotRepeatable(f"-B{folder} may replace a part of the compiler")
