"""Ask gcc, clang and nvcc what they read, and make sure that no wrapper stands before them."""

from __future__ import annotations

import os
import re
import shlex

from ..rewrite.programs import compiler_environment, which
from . import gcc_options
from .compiler_facts import SEARCH_VARIABLES, CompilerFacts
from .gcc_specs import check_specs
from .line import Line, NotRepeatable
from .nvcc_options import FLAG_VARIABLES
from .process import run_and_capture

_PLAIN_WRAPPER = re.compile(rb'(?:\s*#[^\n]*\n)+\s*exec +"?(/[\w./+-]+)"? +"\$@"\s*')
_PARTS_OF_GCC = ("cc1", "cc1plus", "as")
_PARTS_OF_NVCC = ("nvcc", "cudafe++", "ptxas", "fatbinary")
_MAX_WRAPPERS = 4


def query_host_compiler(program: str, flags: list[str], environ: dict[str, str]) -> CompilerFacts:
    programs = _follow_wrappers(program)
    said = _query([program, *flags, "-E", "-v", "-x", "c++", os.devnull], environ) or _query(
        [program, *flags, "-E", "-v", "-x", "c", os.devnull], environ
    )
    gcc = re.search(r"^COLLECT_GCC=(.*)", said, re.M)
    clang = re.search(r'^ "([^"]+)" -cc1 ', said, re.M)
    driver = gcc or clang
    search = re.search(r'^#include "..." search starts here:$(.*)^End of', said, re.M | re.S)
    if not driver or not search or not os.path.samefile(which(driver[1], environ), programs[-1]):
        raise NotRepeatable(f"{program} is not gcc or clang itself")
    folders = re.findall(r"^ (.*)", search[1], re.M)
    folders += re.findall(r'^ignoring \w+ directory "(.*)"', said, re.M)
    if gcc:
        programs += _parts_of_gcc(said, environ)
        if specs := re.findall(r"^Reading specs from (.*)", said, re.M):
            built_in = run_and_capture([program, "-dumpspecs"], compiler_environment(environ))
            added, configuring = check_specs(specs, os.fsdecode(built_in.stdout))
            folders += [folder for folder in added if folder not in folders]
            programs += configuring
    for path in re.findall(r"^Configuration file: (.*)", said, re.M):
        with open(path, encoding="utf-8", errors="surrogateescape") as file:
            words = shlex.split(file.read(), comments=True)
        # A leading $ only moves an option to the end of the line.
        gcc_options.check_options(Line(), [word.removeprefix("$") for word in words])
        programs.append(path)
    return CompilerFacts(
        folders=folders,
        programs=programs,
        family="gcc" if gcc else "clang",
        # clang takes the headers of the newest gcc that it finds, whenever that was installed.
        may_be_kept=bool(gcc) and all(map(os.path.isabs, folders)),
    )


def query_nvcc(program: str, host: str, flags: list[str], environ: dict[str, str]) -> CompilerFacts:
    of_host = query_host_compiler(host, flags, environ)
    programs = _follow_wrappers(program)
    said = _query([program, "--dryrun", "-ccbin", host, "-E", "-x", "cu", os.devnull], environ)
    profile = dict(re.findall(r"^#\$ (\w+)=(.*)", said, re.M))
    home = profile.get("_HERE_", "")
    if not home or not os.path.samefile(os.path.join(home, "nvcc"), programs[-1]):
        raise NotRepeatable(f"{program} is not nvcc itself")
    for name, value in profile.items():
        if name.endswith("_FLAGS") and value.strip():
            raise NotRepeatable(f"nvcc.profile sets {name}")
    added = Line()
    for name in ("INCLUDES", "SYSTEM_INCLUDES"):
        gcc_options.check_options(added, shlex.split(profile.get(name, "")))
    if added.forced_headers or added.macros or added.search_flags:
        raise NotRepeatable("nvcc's INCLUDES holds more than folders")
    path = {"PATH": profile.get("PATH", "")}
    programs += [which(name, path) for name in (*_PARTS_OF_NVCC[1:], "cicc")]
    programs.append(os.path.join(profile.get("CICC_PATH", home), "cicc"))
    for part in filter(os.path.isfile, programs[-len(_PARTS_OF_NVCC) - 1 :]):
        programs += _follow_wrappers(part)[1:]
    programs.append(os.path.join(home, "nvcc.profile"))
    programs.append(os.path.join(profile.get("NVVMIR_LIBRARY_DIR", home), "libdevice.10.bc"))
    return of_host.replace(
        folders=added.folders + of_host.folders,
        programs=list(dict.fromkeys(programs + of_host.programs)),
        family="nvcc",
    )


def _query(argv: list[str], environ: dict[str, str]) -> str:
    """Return the stderr of a query, or an empty string if it fails."""
    left_out = (*SEARCH_VARIABLES, *FLAG_VARIABLES, "LANGUAGE")
    plain = {name: value for name, value in environ.items() if name not in left_out}
    outcome = run_and_capture(argv, compiler_environment({**plain, "LC_ALL": "C"}))
    return os.fsdecode(outcome.stderr) if outcome.status == 0 else ""


def _parts_of_gcc(said: str, environ: dict[str, str]) -> list[str]:
    homes = dict.fromkeys(":".join(re.findall(r"^COMPILER_PATH=(.*)", said, re.M)).split(":"))
    parts = [home + name for home in homes for name in _PARTS_OF_GCC]
    parts.append(which("as", environ))
    wrapped = [
        real for part in filter(os.path.isfile, parts) for real in _follow_wrappers(part)[1:]
    ]
    return parts + wrapped + [home + "specs" for home in homes]


def _follow_wrappers(program: str) -> list[str]:
    """Return the scripts that only `exec` another program, as Debian's nvcc, and then that one."""
    chain = [program]
    while len(chain) <= _MAX_WRAPPERS:
        with open(chain[-1], "rb") as file:
            start = file.read(4096)
        if start.startswith(b"\x7fELF"):
            return chain
        wrapper = _PLAIN_WRAPPER.fullmatch(start)
        if not wrapper:
            break
        chain.append(os.fsdecode(wrapper[1]))
    raise NotRepeatable(f"{program} is a wrapper, which may read or write anything")
