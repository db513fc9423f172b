"""What a rewrite depends on besides the command line: the view, and the build's settings."""

from __future__ import annotations

import os

from . import light_json as json
from .record import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from typing import Any, TypedDict

    class NvccFacts(TypedDict):
        program: str  # relative to the view
        extra: list[str]  # options for every line
        options: dict[str, tuple[str, bool]]  # by spelling: the long name, and if a value follows
        werror: list[str]  # the values that nvcc's own -Werror takes


SETTINGS_VARIABLE = "CUDABUILD_SHIM"
# The views of every release read this variable, and ignore it whole if the format is another.
# Add keys to it; never change the meaning of one.
SETTINGS_FORMAT = 1


class ViewFacts(Record):
    """A view's view.json."""

    folder: str
    protocol: int
    nvcc: NvccFacts
    host_flags: str  # "forward" or "strip"
    compilers: dict[str, list[str]]  # the real commands, by role
    compiler_family: str
    gcc_beside_compiler: str
    compiler_homes: list[str]  # the folders of the compiler's own libraries
    homes: dict[str, str]  # for each library in the view, the folder that it really lies in
    torch_homes: dict[str, str]  # the same for the copies that torch loads
    stores: list[str]  # cudabuild's own folders, into which no run path may lead
    shims: dict[str, str]  # by role, relative to the view
    ninja: str  # for when there is none on PATH
    identity: list[str]


class RewriteSettings(Record):
    """The part of a build's settings that views of any age understand."""

    protocol: int = 0  # the version that the cudabuild which wrote these speaks
    runtime: str = ""  # its `_runtime` folder
    std: int = 0  # the least C++ standard for files that include torch
    narrow: Sequence[int] = ()  # the GPUs to keep code for; empty to keep all
    targets: Sequence[str] = ()  # the codes that an outdated list gets; empty to repair none
    buildable: Sequence[int] = ()  # the architectures that nvcc knows
    sees_gpu: bool = False
    interpreter_cflags: Sequence[str] = ()  # a -g inside this run of flags is dropped
    module_libraries: Sequence[str] = ()  # folders that only a loaded module shows the loader
    wheel_site: str = ""  # where the wheel that is being built will be installed
    debug_info: str = ""  # "debug" or "lineinfo", after the setting that asks for it


def read_view(folder: str) -> ViewFacts:
    with open(os.path.join(folder, "view.json"), encoding="utf-8") as file:
        return ViewFacts.from_dict({**json.loads(file.read()), "folder": folder})


def read_settings(environ: Mapping[str, str]) -> dict[str, Any]:
    """Parse the settings variable. The result is empty if it is unset or in another format."""
    try:
        settings = json.loads(environ.get(SETTINGS_VARIABLE, "{}"))
    except ValueError:
        return {}
    if isinstance(settings, dict) and settings.get("format") == SETTINGS_FORMAT:
        return settings
    return {}
