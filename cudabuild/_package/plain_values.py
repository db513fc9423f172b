"""Which variables and config settings of another person's file can only choose what is built.

Two things must hold: no tool takes the name for a program or a place, and the value is a switch,
numbers, known compiler flags, or words that name no program. Anything else is not applied.
"""

from __future__ import annotations

import re

from .._core.process import Environ, which
from .wheel_variables import seldom_matters

_SINGLE_WORDS = "CFLAGS CXXFLAGS CPPFLAGS LDFLAGS CUDAFLAGS NVCCFLAGS DEBUG VERBOSE".split()
_OF_ANOTHER_TOOL = re.compile(
    r"(LD|GCC|CCC|COLLECT|CLANG|CICC|NVVM|LIBNVVM|GIT|BASH|ZSH|SSL|OPENSSL|CURL|REQUESTS|GLIBC"
    r"|GCONV|MALLOC|DIST|DISTUTILS|COVERAGE|COV|NODE|CARGO|CONDA|MAMBA_ROOT|TCL|LUA|OMPI|MPICH"
    r"|I_MPI|JAVA|BAZEL|NINJA|MESON|PKG_CONFIG|S?CCACHE|DISTCC|APPTAINER|SINGULARITY"
    r"|(PYTHON|PERL|RUST|RUBY|MODULE|PYENV|PEP517)\w*|SETUPTOOLS(?!_SCM_PRETEND)"
    r"|CMAKE(?!_(ARGS|BUILD_TYPE|CUDA_ARCHITECTURES|(CXX|CUDA)_STANDARD|VERBOSE_MAKEFILE)$))_\w+"
    r"|CUDA_INJECTION\w+|TORCH_(CUDA_ARCH_LIST|NO_COMPILER_WRAPPER)"
)
_NAMES_A_PROGRAM_OR_PLACE = re.compile(
    r"\w*_(PATH|DIRS?|DIRECTORY|HOME|ROOT|PREFIX|FILES?|URL|INDEX|MIRROR|REPO|REPOSITORY|CONFIG|RC"
    r"|ENV|CMD|COMMAND|PROGRAM|EXE|EXECUTABLE|BIN|SHELL|SCRIPT|HOOK|PRELOAD|LAUNCHER|WRAPPER"
    r"|COMPILER|LINKER|CC|CXX|CCBIN|PYTHON)|PYTORCH_NVCC"
)
_SWITCH = re.compile(r"(?i)(true|false|yes|no|on|off)?")
_NUMBER = r"(sm_|compute_)?\d[\d.]*[af]?(\+PTX|-real|-virtual)?"
_NUMBERS = re.compile(rf"{_NUMBER}([;,]{_NUMBER})*", re.ASCII)
_WORD = re.compile(r"[A-Za-z]\w*([,-]\w+)*", re.ASCII)
_DEFINITION = re.compile(r"-[DU](\w+)(?::[A-Z]+)?(?:=(.*))?", re.ASCII)
# None takes a file or a program, nor hands options on to another tool as -Wl, and -Xcompiler do.
_FLAG = re.compile(
    r"-O[0-3sgz]?|-Ofast|-g[0-3]?|-G|-w|-pipe|-pthread|-std=[a-z]+(\+\+)?\d\w|-W[a-z][a-z=-]{2,}"
    r"|-m(arch|tune|cpu)=[\w.+-]+|-m(no-)?(avx|sse|fma|f16c|bmi|amx)[\w.-]*"
    r"|-f(no-)?(PIC|pic|fast-math|openmp|permissive|wrapv|strict-aliasing|omit-frame-pointer)"
    r"|--?(gencode|generate-code|arch|gpu-architecture|code)(=[\w,=]+)?|arch=\w+,code=[\w,]+"
    r"|--?(threads|t|maxrregcount|split-compile)(=?\d+)?"
    r"|--?(use_fast_math|lineinfo|generate-line-info|allow-unsupported-compiler)"
    r"|--?(expt-relaxed-constexpr|(expt-)?extended-lambda)",
    re.ASCII,
)
_SETUP_SWITCH = re.compile(r"--[a-z][a-z0-9_-]*|build_ext")  # with no value, so it names nothing


def is_plain_variable(name: str, value: str, environ: Environ) -> bool:
    has_prefix = re.fullmatch(r"[A-Z][A-Z0-9]*(_[A-Z0-9]+)+", name)
    is_packages = (has_prefix or name in _SINGLE_WORDS) and not seldom_matters(name)
    return bool(is_packages) and _is_plain(name, value, environ)


def is_plain_config_setting(key: str, value: str, environ: Environ) -> bool:
    if key in ("--build-option", "--global-option"):
        return all(map(_SETUP_SWITCH.fullmatch, value.split()))
    known = re.fullmatch(r"cmake\.define\.(\w+)|(cmake\.build-type|editable_mode)", key, re.ASCII)
    return known is not None and _is_plain(known[1] or "", value, environ)


def _is_plain(name: str, value: str, environ: Environ) -> bool:
    if _OF_ANOTHER_TOOL.fullmatch(name) or _NAMES_A_PROGRAM_OR_PLACE.fullmatch(name):
        return False
    return all(_is_plain_word(word, environ) for word in value.split(" "))


def _is_plain_word(word: str, environ: Environ) -> bool:
    if _SWITCH.fullmatch(word) or _NUMBERS.fullmatch(word) or _FLAG.fullmatch(word):
        return True
    if defined := _DEFINITION.fullmatch(word):  # for a compiler, or for CMake
        value = defined[2] or ""
        return not value.startswith("-") and _is_plain(defined[1].upper(), value, environ)
    return bool(_WORD.fullmatch(word)) and which(word, environ) is None
