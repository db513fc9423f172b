"""Put a compiler's line into words that clangd takes.

Only the options that decide how a file is read are kept: clang stops at one that it does not know.
"""

from __future__ import annotations

import os
import re
import shlex

from ..rewrite import gcc, nvcc_line
from ..rewrite.arguments import Argument, flatten, values
from ..rewrite.inputs import ViewFacts
from ..rewrite.search_paths import split

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Mapping

_FOLDERS = ("-I", "-iquote", "-isystem", "-idirafter", "-isysroot", "--sysroot")
_FILES = ("-include", "-imacros")
_KEPT = re.compile(
    r"-[DU].*|--?std=.*|--sysroot=.*|-stdlib=.*|-O[0-3sg]?|-pthread|-W(all|extra)|-w|-fPIC"
    r"|-f(no-)?(exceptions|rtti|signed-char|unsigned-char)|-march=.*|-m(avx|sse|fma|f16c|bmi).*"
)
_NVCC_LISTS = {
    "include-path": "-I",
    "system-include": "-isystem",
    "pre-include": "-include",
    "define-macro": "-D",
    "undefine-macro": "-U",
}
_NVCC_MACROS = {
    "extended-lambda": "__CUDACC_EXTENDED_LAMBDA__",
    "expt-extended-lambda": "__CUDACC_EXTENDED_LAMBDA__",
    "expt-relaxed-constexpr": "__CUDACC_RELAXED_CONSTEXPR__",
}
_AS_CUDA = (
    *("-xcuda", "--cuda-host-only", "-nocudalib", "-Wno-unknown-cuda-version"),
    *("-Xclang", "-fcuda-allow-variadic-functions"),  # CCCL declares some
)
_PRELUDE = "cudabuild_prelude.h"
_HEADERS = {
    # clang's own wrapper includes these: CUDA 13 dropped the first, and the second is cuRAND's.
    "texture_fetch_functions.h": "",
    "curand_mtgp32_kernel.h": "",
    _PRELUDE: """// What nvcc gives a .cu file, and clang may not.
#pragma clang system_header
// For <<<...>>>, where clang cannot tell the toolkit's version.
extern "C" cudaError_t cudaConfigureCall(dim3, dim3, size_t = 0, cudaStream_t = 0);
#ifndef __CUDACC_VER_MAJOR__
#define __CUDACC_VER_MAJOR__ (CUDA_VERSION / 1000)
#define __CUDACC_VER_MINOR__ (CUDA_VERSION % 1000 / 10)
#endif
""",
}


def write_headers(folder: str) -> None:
    """Write those that the lines for CUDA name. May raise OSError."""
    for name, text in _HEADERS.items():
        if not os.path.exists(path := os.path.join(folder, name)):
            with open(f"{path}.new", "w", encoding="ascii") as file:
                file.write(text)
            os.replace(file.name, path)


def translate(
    argv: list[str],
    is_nvcc: bool,
    source: str,
    view: ViewFacts,
    environ: Mapping[str, str],
    headers: str,
) -> list[str]:
    """Give the line, without its source, for any folder. `headers`: as for `write_headers`."""
    # clang looks for the standard library beside the program that a line names.
    program = view.compilers.get("cxx", ["c++"])[0] if is_nvcc else argv[0]
    if not is_nvcc:
        words = gcc.expand_response_files(argv[1:])
        language = [f"-x{name}" for name in values(gcc.parse(words), "-x")[:1]]
        return [program, *language, *_kept(words), *_from_variables(source, environ)]

    before, after = (environ.get(f"NVCC_{end}_FLAGS", "").split() for end in ("PREPEND", "APPEND"))
    line = nvcc_line.parse([*before, *argv[1:], *after], view.nvcc)
    words = [*_kept(list(_for_host(line))), *_from_variables(source, environ)]
    for folder in filter(os.path.isdir, (f"{view.folder}/include/cccl", f"{view.folder}/include")):
        words += ["-isystem", folder]
    if not source.endswith(".cu") and "cu" not in values(line, "x"):
        return [program, "-xc" if source.endswith(".c") else "-xc++", *words]
    own = [f"--cuda-path={view.folder}", "-idirafter", headers, "-include", f"{headers}/{_PRELUDE}"]
    return [program, *_AS_CUDA, *own, "-std=c++17", *words]  # nvcc's default, unless one follows


def _for_host(line: list[Argument]) -> Iterator[str]:
    for argument in line:
        if option := _NVCC_LISTS.get(argument.name):
            yield from (word for item in _items(argument.value) for word in (option, item))
        elif macro := _NVCC_MACROS.get(argument.name):
            yield f"-D{macro}"
        elif argument.name == "std":
            yield f"-std={argument.value}"
        elif argument.name == "default-stream" and argument.value == "per-thread":
            yield "-DCUDA_API_PER_THREAD_DEFAULT_STREAM"
        elif argument.name == nvcc_line.HOST:
            yield from argument.words
        elif argument.name == "compiler-options":
            text = " ".join(_items(argument.value))  # nvcc gives it to a shell
            try:
                yield from shlex.split(text)
            except ValueError:  # an open quote, at which the compile fails
                yield from text.split()


def _items(listed: str) -> list[str]:
    return [item.replace("\\,", ",") for item in re.split(r"(?<!\\),", listed) if item]


def _kept(words: list[str]) -> list[str]:
    kept = []
    for argument in gcc.parse(words):
        if argument.name in _FOLDERS or (
            argument.name in _FILES and os.path.exists(argument.value)
        ):
            kept += [argument.name, os.path.abspath(argument.value)]
        elif argument.name in (*_FILES, "-D", "-U") or _KEPT.fullmatch(argument.name):
            kept += flatten([argument])
    return kept


def _from_variables(source: str, environ: Mapping[str, str]) -> list[str]:
    """An editor does not have the build's variables."""
    own = "C_INCLUDE_PATH" if source.endswith(".c") else "CPLUS_INCLUDE_PATH"
    return [
        word
        for option, name in (("-I", "CPATH"), ("-isystem", own))
        for folder in split(environ.get(name, ""))
        for word in (option, os.path.abspath(folder))
    ]
