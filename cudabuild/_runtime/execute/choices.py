"""What we decide about an object, and make or ninja cannot see."""

from __future__ import annotations

import zlib

from ..rewrite import light_json as json
from ..rewrite.inputs import ViewFacts
from ..rewrite.search_paths import HEADER_VARIABLES, is_inside, split

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

    from ..protocol import ShimSettings

    Choices = dict[str, int]  # a checksum for each subject

# Holds the choices as they were when the build began. A Makefile may export other values to its
# compilers, and nobody could compare those before the next build.
VARIABLE = "CUDABUILD_SHIM_CHOICES"
BY_COMMAND = "command"  # as cudabuild saw them
BY_TOOL = "tool"  # as the outermost make or ninja saw them
FOLDER = "folder"  # where that began

LISTING = "--compile-commands"  # no file is made with this choice, but some must be made for it

_FOR_ALL = ("toolchain", "search paths", "--debug")
_FOR_CUDA = ("architectures", "nvcc's variables", "host_flags", "--lineinfo")
_FOR_TORCH = ("torch",)
FOR_LINKS = ("library paths",)


def subjects_for(is_cuda: bool, uses_torch: bool, is_link: bool) -> list[str]:
    subjects = list(_FOR_ALL)
    for applies, more in ((is_cuda, _FOR_CUDA), (uses_torch, _FOR_TORCH), (is_link, FOR_LINKS)):
        if applies:
            subjects += more
    return subjects


def current(view: ViewFacts, settings: ShimSettings, environ: Mapping[str, str]) -> Choices:
    def values(*names: str) -> list[str]:
        return [environ.get(name, "") for name in names]

    def users_folders(*names: str) -> list[list[str]]:
        listed = (dict.fromkeys(split(value)) for value in values(*names))
        return [[entry for entry in path if not is_inside(entry, view.stores)] for path in listed]

    facts = {
        "toolchain": view.identity,
        "search paths": users_folders(*HEADER_VARIABLES),
        "architectures": [
            list(settings.narrow),
            list(settings.targets),
            values("TORCH_CUDA_ARCH_LIST", "CUDAARCHS", "NVCC_GENCODE"),
        ],
        "nvcc's variables": values("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "NVCC_CCBIN"),
        "host_flags": view.host_flags,
        "torch": [settings.torch, settings.std, list(settings.interpreter_cflags)],
        "library paths": users_folders("LIBRARY_PATH", "LD_RUN_PATH"),
        "--debug": settings.debug_info == "debug",
        "--lineinfo": settings.debug_info == "lineinfo",
    }
    sums = {subject: zlib.crc32(json.dumps(fact).encode()) for subject, fact in facts.items()}
    return {**sums, LISTING: int(settings.compile_commands)}


def announced(environ: Mapping[str, str]) -> dict[str, Any]:
    try:
        value = json.loads(environ.get(VARIABLE, "{}"))
    except ValueError:
        return {}
    return value if isinstance(value, dict) else {}
