"""Every setting, once: its key in a file, its CUDABUILD_ variable and its flag come from here."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from .archs import parse_archs
from .versions import parse_size


def _setting(kind: str, default: object, text: str, metavar: str = "") -> Any:
    about = {"kind": kind, "help": text, "metavar": metavar}
    if kind in ("roots", "names"):
        return field(default_factory=dict, metadata=about)
    return field(default=default, metadata=about)


def _switch(text: str, default: bool = True) -> Any:
    return _setting("switch", default, text)


@dataclass(frozen=True)
class Settings:
    arch: str = _setting("archs", "", "GPU architectures to build for, such as 80,90", "LIST")
    module: tuple[str, ...] = _setting("list", (), "load this module for this build", "NAME")
    auto_modules: bool = _switch("pick fitting modules and load them for this build", False)
    python: str = _setting("text", "", "the Python to build for", "PATH")
    root: Mapping[str, str] = _setting("roots", {}, "where a component is", "NAME=PATH")
    variables: Mapping[str, tuple[str, ...]] = _setting(
        "names", {}, "another variable that names a component's root", "NAME=VARIABLE"
    )
    host_compiler: str = _setting("text", "", "the C++ compiler", "PATH")
    host_flags: str = _setting(
        "choice", "forward", "what to do with host options on an nvcc line", "forward|strip"
    )
    repair: bool = _switch("repair old sources, and answer for a GPU that is not here")
    debug: bool = _switch("compile for a debugger, on the host and the GPU", False)
    lineinfo: bool = _switch("give GPU code line numbers, for profilers", False)
    compile_commands: bool = _switch("leave a compile_commands.json in a working tree", False)
    ignore: tuple[str, ...] = _setting("list", (), "build despite this finding, or all", "CODE")
    jobs: int = _setting("count", 0, "compiles at once (default: the job's cores)", "N")
    memory: str = _setting("size", "", "memory that compiles may use (default: the job's)", "SIZE")
    narrow_archs: bool = _switch("compile only for the target GPUs")
    drop_debug: bool = _switch("drop the -g of the interpreter's CFLAGS")
    side_by_side: bool = _switch("compile the files of all extensions at the same time")
    trim_headers: bool = _switch("compile only the part of torch's headers that a file can reach")
    nvcc_steps: bool = _switch("run nvcc's inner steps side by side, and cache each")
    pch: bool = _switch("does nothing; accepted for older scripts")
    merge: bool = _switch("does nothing; accepted for older scripts")
    object_cache: bool = _switch("reuse objects")
    wheel_cache: bool = _switch("reuse wheels built from an sdist or a commit")
    admission: bool = _switch("admit compiles by memory, and retry one that is killed")
    progress: bool = _switch("show progress")
    verify: bool = _switch("verify what was built")
    fetch_toolkit: bool = _switch("get NVIDIA's compiler wheels where there is no toolkit")
    add_libraries: bool = _switch("give the target a newer NVIDIA library that a package needs")
    cache_dir: str = _setting("path", "", "where the caches are", "DIR")
    cache_size: str = _setting("size", "5G", "the limit for the caches", "SIZE")
    state_dir: str = _setting("path", "", "where toolkit views and build records are", "DIR")
    shared_cache: tuple[str, ...] = _setting("paths", (), "a read-only cache to use too", "DIR")
    ccache: str = _setting("path", "", "does nothing; accepted for older scripts", "PATH")
    data_dir: tuple[str, ...] = _setting(
        "paths", (), "a folder with more recipes/, signatures/ and components/", "DIR"
    )
    system_prefix: tuple[str, ...] = _setting(
        "paths",
        ("/usr/local/cuda", "/usr/local/cuda-*", "/opt/cuda", "/usr/local", "/usr"),
        "a system folder to search last",
        "DIR",
    )
    partition: str = _setting("text", "", "the Slurm partition whose GPUs to build for", "NAME")
    gpu_names: Mapping[str, tuple[str, ...]] = _setting(
        "names", {}, "the architecture of a GPU name in Slurm", "NAME=ARCH"
    )
    build_partition: str = _setting("text", "", "the partition for submitted jobs", "NAME")
    account: str = _setting("text", "", "the account for submitted jobs", "NAME")
    time: str = _setting("text", "", "the time limit of submitted jobs", "TIME")
    nodes: int = _setting("count", 1, "nodes for submitted jobs", "N")
    sbatch_option: tuple[str, ...] = _setting("words", (), "another option for sbatch", "OPTION")
    spread: bool = _switch("compile on all nodes of the Slurm allocation", False)
    shared_tmp: str = _setting("path", "", "a folder that all nodes see, for jobs' files", "DIR")
    login_jobs: int = _setting("count", 4, "compiles at once on a login node", "N")
    login_builds: str = _setting(
        "choice", "allow", "whether CUDA builds may run on a login node", "allow|refuse"
    )


FIELDS = {entry.name: entry.metadata for entry in fields(Settings)}
_TRUTH = {"1": True, "true": True, "yes": True, "on": True}
_TRUTH |= {"0": False, "false": False, "no": False, "off": False}


def convert(name: str, value: object, base: str) -> object:
    """A setting's value from TOML or text. Relative paths start at `base`. Raises ValueError."""
    kind = FIELDS[name]["kind"]
    if kind == "switch":
        if str(value).strip().lower() not in _TRUTH:
            raise ValueError(f"{value!r} is neither true nor false")
        return _TRUTH[str(value).strip().lower()]
    if kind in ("roots", "names"):
        pairs = _pairs(value)
        if kind == "names":
            return {key: tuple(_words(item, r"[,\s]+")) for key, item in pairs.items()}
        return {key.lower(): _path(_scalar(item), base) for key, item in pairs.items()}
    if kind == "archs":
        text = ",".join(_words(value, r"[,;\s]+"))
        parse_archs(text)
        return text
    if kind in ("list", "words"):
        return tuple(_words(value, r"[,\s]+" if kind == "list" else r"\s+(?=--)"))
    if kind == "paths":
        return tuple(_path(item, base) for item in _words(value, ":"))
    return _single(name, _scalar(value), base)


def _single(name: str, text: str, base: str) -> object:
    kind, metavar = FIELDS[name]["kind"], FIELDS[name]["metavar"]
    if kind == "count":
        if not re.fullmatch(r"[0-9]{1,6}", text) or int(text) < 1:
            raise ValueError(f"{text!r} is not a whole number from 1 up")
        return int(text)
    if kind == "size" and parse_size(text) <= 0:
        raise ValueError("a size must be above zero")
    if kind == "choice" and text not in metavar.split("|"):
        raise ValueError(f"{text!r} is not {metavar.replace('|', ' or ')}")
    return _path(text, base) if kind == "path" and text else text


def _scalar(value: object) -> str:
    if isinstance(value, (list, dict, bool)):
        raise ValueError(f"{value!r} should be one string or number")
    text = str(value).strip()
    if "\n" in text or "\0" in text:
        raise ValueError(f"{value!r} should be one line")
    return text


def _words(value: object, separator: str) -> list[str]:
    items = value if isinstance(value, list) else [value]
    return [word for item in items for word in re.split(separator, _scalar(item)) if word]


def _pairs(value: object) -> dict[str, object]:
    if isinstance(value, dict):
        return value
    pairs: dict[str, object] = {}
    for item in _words(value, r",(?=[\w-]+=)"):
        key, equals, rest = item.partition("=")
        if not (key and equals and rest):
            raise ValueError(f"{item!r} is not of the form NAME=VALUE")
        pairs[key] = rest
    return pairs


def _path(text: str, base: str) -> str:
    return os.path.normpath(os.path.join(base, os.path.expanduser(os.path.expandvars(text))))
