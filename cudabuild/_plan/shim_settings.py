"""What the shims are told about this build."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from .._model import Environ, Toolchain
from .._settings import Settings
from .._shim.context import FORMAT
from .._storage import Storage
from .._survey.command import Kind
from .._survey.layouts import SYSTEM_LIBRARY_FOLDERS
from .._survey.modules import library_folders
from .._survey.programs import which
from .._survey.situation import Situation
from .._survey.subjects import Subject, source_folder
from .._textfile import Table
from .._versions import parse_size
from .jobs import Jobs

OBJECTS = "objects"
_NAMES_ARCHITECTURES = re.compile(r"CUDAARCHS|NVCC_GENCODE|\w*CUDA_ARCH(S|ITECTURES)")


def find_ccache(settings: Settings, storage: Storage, environ: Environ) -> Path | None:
    own = [f"{prefix}/ccache/bin/ccache" for prefix in (sys.prefix, storage.state)]
    names = [settings.ccache] if settings.ccache else [*own, "ccache"]
    return next(filter(None, (which(name, environ) for name in names)), None)


def narrowing(situation: Situation, toolchain: Toolchain) -> list[int]:
    """The GPUs to narrow to; none where the user has given a list of their own."""
    chosen, command = toolchain.architectures, situation.command
    is_typed = command.program == "nvcc" and not chosen.stated
    is_typed |= any(_NAMES_ARCHITECTURES.search(word) for word in command.argv)
    is_typed |= any(map(_NAMES_ARCHITECTURES.fullmatch, situation.environ))
    if not (situation.settings.narrow_archs and chosen.known) or is_typed:
        return []
    return [arch.number for arch in chosen.archs]


def for_build(
    situation: Situation, toolchain: Toolchain, subjects: Sequence[Subject], jobs: Jobs
) -> Table:
    settings, target, torch = situation.settings, situation.target, situation.torch
    roots = {}
    if situation.command.kind in (Kind.SETUP, Kind.NATIVE):
        folders = [os.path.realpath(folder) for folder in (source_folder(situation), situation.cwd)]
        roots["src"] = folders[0] if folders[1].startswith(folders[0] + "/") else folders[1]
    if target and target.prefix != target.base_prefix:
        roots["env"] = str(target.prefix)
    if torch:
        roots["site"] = str(torch.folder.parent)
    own_flags = " ".join(situation.environ.get(name, "") for name in ("CFLAGS", "CXXFLAGS"))
    drops_debug = settings.drop_debug and target and not re.search(r"(^|\s)-g", own_flags)
    loader = library_folders(situation.modules, situation.environ)
    values: Table = {
        "format": FORMAT,
        "std": torch.standard if torch else 0,
        "torch": torch.identity if torch else "",
        "narrow": narrowing(situation, toolchain),
        "interpreter_cflags": list(target.cflags) if target and drops_debug else [],
        "module_libraries": [folder for folder in loader if folder not in SYSTEM_LIBRARY_FOLDERS],
        "roots": {name: folder for name, folder in roots.items() if folder != "/"},
        "jobs": jobs.slots,
        "package": subjects[0].name if len(subjects) == 1 else "",
    }
    ccache = find_ccache(settings, situation.storage, situation.environ)
    if ccache and settings.object_cache and not situation.environ.get("CCACHE_DISABLE"):
        values["ccache"] = {
            "program": str(ccache),
            "dir": str(situation.storage.cache / OBJECTS),
            "shared": [f"{folder}/{OBJECTS}" for folder in settings.shared_cache],
            "size": f"{parse_size(settings.cache_size) // 2 >> 10}Ki",
        }
    return values
