"""A tiny C and CUDA project, whose every file is a function of one state.

A state maps names to short strings. A name with a slash is a file, and its value is the digit that
the file gives the program to print. The other names are in `OPTIONS` and `VARIABLES`.
"""

from pathlib import PurePosixPath
from typing import NamedTuple

SYSTEMS = ("make", "ninja", "cmake-make", "cmake-ninja")

# What the build files say. The first value is the default.
OPTIONS = {
    "define": ("0", "1", "2"),
    "optimise": ("-O0", "-O1", "-Os"),
    "standard": ("-std=gnu17", "-std=c99", "-std=c11"),
    "debug": ("-g0", "-g"),
    "side": ("none", "split-dwarf", "stack-usage", "notes", "listing", "temporaries"),
    "paths": ("relative", "absolute"),
    "search": ("include-first", "outside-first"),
    "depfiles": ("-MMD", "-MD", "none"),
    "incbin": ("in-source", "in-outside-header"),
    "vendored": ("no", "yes"),
    "nccl": ("header", "linked"),
    "rpath": ("none", "a", "b", "stubs"),
    "gencode": ("listed", "from-variable"),
}
# What the user's shell says. No build system tracks these.
VARIABLES = {
    "CPATH": ("none", "a", "b", "a:b", "b:a"),
    "LD_RUN_PATH": ("a", "b"),
    "NVCC_APPEND_FLAGS": ("none", "-DAPPENDED=1", "-DAPPENDED=2"),
    "module": ("1", "2"),
}
OTHERS = {
    "arch": ("90", "80", "86", "80,90"),
    "checkout": ("1", "2", "3"),
    "error": ("no", "yes"),
}
CHOICES = {**OPTIONS, **VARIABLES, **OTHERS}

SOURCES = ("src/one.c", "src/two.c", "src/sub/one.c", "src/sub/two.c")
HEADER_NAMES = ("config.h", "tuning.h", "optional.h", "marker.h")
HEADER_FOLDERS = (
    *("src", "src/sub", "include", "include/lib"),
    *("../outside/include", "../outside/cpath-a", "../outside/cpath-b", "vendor"),
)
# The last on the search path, and never deleted, so that every state builds.
FALLBACK_HEADERS = ("vendor/config.h", "vendor/tuning.h")
BLOB, GENERATOR_INPUT, PRECOMPILED = "data/blob.txt", "data/generated.txt", "src/pch.h"
KERNEL, DEVICE_HEADER = "src/kernel.cu", "src/device.h"
MODULE_HEADERS = ("../modules/nccl-1/include/nccl.h", "../modules/nccl-2/include/nccl.h")

_SIDE_FLAGS = {
    "none": [],
    "split-dwarf": ["-g", "-gsplit-dwarf"],
    "stack-usage": ["-fstack-usage"],
    "notes": ["-ftest-coverage"],
    "listing": ["-Wa,-adhln=assembly.lst"],
    "temporaries": ["-save-temps=obj"],
}
SIDE_SUFFIXES = (".dwo", ".su", ".gcno", ".lst", ".i", ".s")
_LISTED_GENCODE = "-gencode arch=compute_80,code=sm_80 -gencode arch=compute_90,code=sm_90"
_CUDA_FLAGS = (
    "--no-compress",  # so that the text in the GPU code can be read
    # These include guards keep out the headers that nvcc reads unasked: 0.4 s in place of 3 s.
    *("-D__CUDA_RUNTIME_H__", "-Xcompiler=-D__COMMON_FUNCTIONS_H__"),
)

# No system header is read: that halves a compile.
_PRINTF = "int printf(const char *, ...);\n"
_INCBIN = '__asm__(".pushsection .rodata\\nblob: .incbin \\"" file "\\"\\n.byte 0\\n.popsection")'
_SOURCE = """\
#include "config.h"
#include <lib/api.h>
#if __has_include("optional.h")
#include "optional.h"
#else
#define OPTIONAL "none"
#endif
#if __has_include(<marker.h>)
#define MARKED "yes"
#else
#define MARKED "no"
#endif
__attribute__((constructor)) static void report(void) {
    printf("@NAME@ source @VALUE@\\n@NAME@ config %s\\n@NAME@ tuning %s\\n", CONFIG, TUNING);
    printf("@NAME@ optional %s\\n@NAME@ marker %s\\n", OPTIONAL, MARKED);
    printf("@NAME@ define %d\\n@NAME@ file %s\\n", DEFINE, __FILE__);
}
"""
_MAIN = """\
#include <nccl.h>
int mine(void);
int main(void) {
    printf("main standard %ld\\nmain library %d\\n", __STDC_VERSION__, mine());
    printf("main nccl-header %d.%d\\n", NCCL_MINOR, NCCL_PATCH);
#if defined __OPTIMIZE_SIZE__
    printf("main optimised for size\\n");
#elif defined __OPTIMIZE__
    printf("main optimised for speed\\n");
#endif
@LINES@
    return 0;
}
"""
_KERNEL = """\
#include <stddef.h>
#include <builtin_types.h>
#include <nccl.h>
#include "config.h"
#ifndef APPENDED
#define APPENDED 0
#endif
#define TEXT_OF(x) #x
#define TEXT(x) TEXT_OF(x)
#ifdef __CUDA_ARCH__
#include "device.h"
#define MARK "gpu-code " TEXT(__CUDA_ARCH__) " @VALUE@," DEVICE "," TEXT(APPENDED)
#else
#define MARK ""
#endif
__device__ char mark[64] = MARK;
extern "C" int printf(const char *, ...);
int main() {
    printf("kernel source @VALUE@\\nkernel config %s\\nkernel appended %d\\n", CONFIG, APPENDED);
    printf("kernel nccl-header %d.%d\\nkernel file %s\\n", NCCL_MINOR, NCCL_PATCH, __FILE__);
}
"""


class Flags(NamedTuple):
    compile: str
    cuda: str
    link: str


def first_state(cuda):
    files = ["src/one.c", "include/config.h", "../outside/include/tuning.h"]
    files += [*FALLBACK_HEADERS, *MODULE_HEADERS]
    if cuda:
        files += [KERNEL, DEVICE_HEADER]
    return {name: values[0] for name, values in CHOICES.items()} | dict.fromkeys(files, "0")


def headers(state):
    return sorted(name for name in state if name.endswith(".h"))


def plain_build_would_be_stale(old, new):
    """Can a plain incremental build miss a change between these states? Then a user must clean."""
    if any(old[name] != new[name] for name in VARIABLES):
        return True
    for header in {*headers(old), *headers(new)}:
        if old.get(header) == new.get(header):
            continue
        if header not in old:
            return True  # it may hide another, and no depfile can name it
        if header.startswith("vendor/"):
            return True  # -MMD leaves out system headers
        # A depfile does not name what only __has_include saw, and ninja forgets a dropped input.
        if header not in new and (header.endswith("marker.h") or old["depfiles"] == "none"):
            return True
    return False


def files(state, system, tree):
    """Give each file's text, by its path from the checkout `tree`."""
    texts = {name: _header(name, state[name]) for name in headers(state)}
    for name in _sources(state)[1:]:
        source = _SOURCE.replace("@NAME@", name).replace("@VALUE@", state[name])
        texts[name] = _PRINTF + source
    for name in (BLOB, GENERATOR_INPUT):
        if name in state:
            texts[name] = state[name]
    if KERNEL in state:
        texts[KERNEL] = _KERNEL.replace("@VALUE@", state[KERNEL])
    texts["src/main.c"] = _main(state, system)
    texts["include/lib/api.h"] = '#include "tuning.h"\n'
    if state["error"] == "yes":
        texts["include/lib/api.h"] += "#error broken\n"
    texts["../outside/include/embed.h"] = f"#define EMBED(file) {_INCBIN}\n"
    # The CUDA toolkit has a header of this name too.
    texts["vendor/library_types.h"] = '#define VENDORED "yes"\n'
    texts["generate.sh"] = 'echo "#define GENERATED $(cat "$1")" > "$2"\n'
    if system == "make":
        texts["Makefile"] = _makefile(state, tree)
    elif system == "ninja":
        texts["build.ninja"] = _ninja_file(state, tree)
    else:
        texts["CMakeLists.txt"] = _cmake_lists(state, tree)
    return texts


def _sources(state):
    return ["src/main.c", *(name for name in SOURCES if name in state)]


def _header(name, value):
    if name in MODULE_HEADERS:
        numbers = {"MAJOR": 2, "MINOR": 31 + MODULE_HEADERS.index(name), "PATCH": value}
        return "".join(f"#define NCCL_{part} {number}\n" for part, number in numbers.items())
    return f'#define {PurePosixPath(name).stem.upper()} "{name}={value}"\n'


def _main(state, system):
    top, lines = [], []
    if PRECOMPILED in state:
        top.append('#include "pch.h"')
        lines.append('printf("main precompiled %s\\n", PCH);')
    if GENERATOR_INPUT in state:
        top.append('#include "generated.h"')
        lines.append('printf("main generated %d\\n", GENERATED);')
    if state["vendored"] == "yes":
        top.append("#include <library_types.h>")
        lines.append('#ifdef VENDORED\nprintf("main vendored yes\\n");\n#endif')
    if BLOB in state:
        in_source = state["incbin"] == "in-source"
        top.append(f"#define EMBED(file) {_INCBIN}" if in_source else "#include <embed.h>")
        path = f"../{BLOB}" if system.startswith("cmake") else BLOB
        top.append(f'EMBED("{path}");\nextern const char blob[];')
        lines.append('printf("main incbin %s\\n", blob);')
    if state["nccl"] == "linked":
        top.append("int nccl_release(void);")
        lines.append('printf("main nccl-library %d\\n", nccl_release());')
    return "\n".join([*top, _PRINTF]) + _MAIN.replace("@LINES@", "\n".join(lines))


def _flags(state, tree, root):
    """`root` is what stands before the project's paths."""
    folders = [f"-I{root}include", f"-I{root}../outside/include"]
    if state["search"] == "outside-first":
        folders.reverse()
    search = [*folders, f"-isystem {root}vendor"]
    words = [f"-DDEFINE={state['define']}", state["optimise"], state["standard"], state["debug"]]
    link = [f"-L{tree.parent}/outside/a", "-lmine"]
    if state["rpath"] != "none":
        link.append(f"-Wl,-rpath,{tree.parent}/outside/{state['rpath']}")
    if state["nccl"] == "linked":
        link.append("-lnccl")
    return Flags(
        compile=" ".join([*words, *_SIDE_FLAGS[state["side"]], *search]),
        cuda=" ".join([*_CUDA_FLAGS, *search]),
        link=" ".join(link),
    )


def _root(state, tree):
    return f"{tree}/" if state["paths"] == "absolute" else ""


def _declared_inputs(state, source):
    """What a build file must name itself, since no depfile does."""
    inputs = []
    if state["depfiles"] == "none":
        inputs += [*headers(state), "include/lib/api.h"]
    if source == "src/main.c":
        if BLOB in state:
            inputs.append(BLOB)
        if PRECOMPILED in state:
            inputs.append(f"{PRECOMPILED}.gch")
        if GENERATOR_INPUT in state and state["depfiles"] == "none":
            inputs.append("build/generated.h")
    return " ".join(inputs)


def _object(source):
    return f"build/{source.replace('/', '-')}.o"


def _makefile(state, tree):
    root = _root(state, tree)
    flags = _flags(state, tree, root)
    depend = "" if state["depfiles"] == "none" else f"{state['depfiles']} -MP -MF $@.d"
    objects = [_object(source) for source in _sources(state)]
    generated = "build/generated.h" if GENERATOR_INPUT in state else ""
    lines = [
        "$(shell mkdir -p build)",
        "all: build/app",
        f"build/app: {' '.join(objects)}\n\t$(CC) $^ -o $@ {flags.link}",
        f"{generated}: {GENERATOR_INPUT}\n\tsh generate.sh $< $@" if generated else "",
        f"{PRECOMPILED}.gch: {PRECOMPILED} Makefile",
        f"\t$(CC) {flags.compile} -x c-header $< -o $@",
    ]
    for source in _sources(state):
        lines += [
            f"{_object(source)}: {source} Makefile {_declared_inputs(state, source)} | {generated}",
            f"\t$(CC) {depend} {flags.compile} -Ibuild -c {root}{source} -o $@",
        ]
    if KERNEL in state:
        gencode = _LISTED_GENCODE if state["gencode"] == "listed" else "$(NVCC_GENCODE)"
        objects.append(_object(KERNEL))
        lines += [
            "all: build/kernel",
            f"build/kernel: {_object(KERNEL)}\n\tnvcc {gencode} $^ -o $@",
            f"build/gencode: FORCE\n\techo {gencode} | cmp -s - $@ || echo {gencode} > $@",
            "FORCE:",
            f"{_object(KERNEL)}: {KERNEL} Makefile build/gencode {_declared_inputs(state, KERNEL)}",
            f"\tnvcc {depend} {gencode} {flags.cuda} -c {root}{KERNEL} -o $@",
        ]
    if depend:
        lines += [f"-include {name}.d" for name in objects]
    return "\n".join([*lines, ""])


def _ninja_file(state, tree):
    root = _root(state, tree)
    flags = _flags(state, tree, root)
    depend, reading = f"{state['depfiles']} -MF $out.d", "\n  depfile = $out.d\n  deps = gcc"
    if state["depfiles"] == "none":
        depend = reading = ""
    generated = "build/generated.h" if GENERATOR_INPUT in state else ""
    cc = "$${CC:-cc}"
    lines = [
        "builddir = build",
        f"rule cc\n  command = {cc} {depend} {flags.compile} -Ibuild -c $in -o $out{reading}",
        f"rule precompile\n  command = {cc} {flags.compile} -x c-header $in -o $out",
        f"rule link\n  command = {cc} $in -o $out {flags.link}",
        "rule generate\n  command = sh generate.sh $in $out",
        f"build build/app: link {' '.join(map(_object, _sources(state)))}",
    ]
    for source in _sources(state):
        inputs = f"{root}{source} | {_declared_inputs(state, source)} || {generated}"
        lines.append(f"build {_object(source)}: cc {inputs}")
    if generated:
        lines.append(f"build {generated}: generate {GENERATOR_INPUT}")
    if PRECOMPILED in state:
        lines.append(f"build {PRECOMPILED}.gch: precompile {PRECOMPILED}")
    if KERNEL in state:
        nvcc = f"nvcc {_LISTED_GENCODE}"
        lines += [
            f"rule nvcc\n  command = {nvcc} {depend} {flags.cuda} -c $in -o $out{reading}",
            f"rule nvcc_link\n  command = {nvcc} $in -o $out",
            f"build {_object(KERNEL)}: nvcc {root}{KERNEL} | {_declared_inputs(state, KERNEL)}",
            f"build build/kernel: nvcc_link {_object(KERNEL)}",
        ]
    return "\n".join([*lines, ""])


def _cmake_lists(state, tree):
    flags = _flags(state, tree, "${CMAKE_SOURCE_DIR}/")
    link = flags.link
    if state["rpath"] != "none":  # CMake itself adds a run path for a library named by its path
        link = f"{tree.parent}/outside/{state['rpath']}/libmine.so"
        if state["nccl"] == "linked":
            link += " nccl"
    lines = [
        "cmake_minimum_required(VERSION 3.18)",
        "set(CMAKE_CUDA_ARCHITECTURES 80-real)",  # one is enough to try the compiler
        f"project(differential C {'CUDA' if KERNEL in state else ''})",
        "set(CMAKE_CUDA_ARCHITECTURES 80-real 90-real)",
        f'set(CMAKE_C_FLAGS "{flags.compile} -I${{CMAKE_BINARY_DIR}}")',
        f"add_executable(app {' '.join(_sources(state))})",
        f"target_link_libraries(app {link})",
    ]
    if BLOB in state:
        depends = f"OBJECT_DEPENDS ${{CMAKE_SOURCE_DIR}}/{BLOB}"
        lines.append(f"set_property(SOURCE src/main.c APPEND PROPERTY {depends})")
    if GENERATOR_INPUT in state:
        lines += [
            f"add_custom_command(OUTPUT generated.h DEPENDS {GENERATOR_INPUT}",
            f"  COMMAND sh ../generate.sh ../{GENERATOR_INPUT} generated.h)",
            "target_sources(app PRIVATE ${CMAKE_BINARY_DIR}/generated.h)",
        ]
    if PRECOMPILED in state:
        lines.append(f"target_precompile_headers(app PRIVATE {PRECOMPILED})")
    if KERNEL in state:
        lines += [f'set(CMAKE_CUDA_FLAGS "{flags.cuda}")', f"add_executable(kernel {KERNEL})"]
    return "\n".join([*lines, ""])
