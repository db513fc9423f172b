"""What the shims are told about this build."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from .._compile.entry_points import RUNTIME_FOLDER
from .._model import Environ, Toolchain
from .._runtime.protocol import VERSION, CacheSettings, ShimSettings
from .._settings import Settings
from .._storage import Storage
from .._survey.command import Kind
from .._survey.layouts import SYSTEM_LIBRARY_FOLDERS
from .._survey.modules import library_folders
from .._survey.programs import which
from .._survey.situation import Situation
from .._survey.subjects import Subject, source_folder
from .._versions import parse_size
from .jobs import Jobs

OBJECTS = "objects"
_NAMES_ARCHITECTURES = re.compile(r"CUDAARCHS|NVCC_GENCODE|\w*CUDA_ARCH(S|ITECTURES)")


def find_ccache(settings: Settings, storage: Storage, environ: Environ) -> Path | None:
    own = [f"{prefix}/ccache/bin/ccache" for prefix in (sys.prefix, storage.state)]
    names = [settings.ccache] if settings.ccache else [*own, "ccache"]
    return next(filter(None, (which(name, environ) for name in names)), None)


def narrowing(situation: Situation, toolchain: Toolchain) -> list[int]:
    """Return the GPUs to narrow to; none where the user has given a list of their own."""
    chosen, command = toolchain.architectures, situation.command
    is_typed = command.program == "nvcc" and not chosen.stated
    is_typed |= any(_NAMES_ARCHITECTURES.search(word) for word in command.argv)
    is_typed |= any(map(_NAMES_ARCHITECTURES.fullmatch, situation.environ))
    if not (situation.settings.narrow_archs and chosen.known) or is_typed:
        return []
    return [arch.number for arch in chosen.archs]


def for_build(
    situation: Situation, toolchain: Toolchain, subjects: Sequence[Subject], jobs: Jobs
) -> ShimSettings:
    settings, target, torch = situation.settings, situation.target, situation.torch
    own_flags = " ".join(situation.environ.get(name, "") for name in ("CFLAGS", "CXXFLAGS"))
    drops_debug = settings.drop_debug and not re.search(r"(^|\s)-g", own_flags)
    loader = library_folders(situation.modules, situation.environ)
    return ShimSettings(
        protocol=VERSION,
        runtime=str(RUNTIME_FOLDER),
        std=torch.standard if torch else 0,
        torch=torch.identity if torch else "",
        narrow=narrowing(situation, toolchain),
        interpreter_cflags=list(target.cflags) if target and drops_debug else [],
        module_libraries=[folder for folder in loader if folder not in SYSTEM_LIBRARY_FOLDERS],
        roots=_cache_roots(situation),
        jobs=jobs.slots,
        package=subjects[0].name if len(subjects) == 1 else "",
        ccache=_cache_settings(settings, situation.storage, situation.environ),
    )


def _cache_roots(situation: Situation) -> dict[str, str]:
    """Name the folders that may differ in another build of the same thing."""
    roots = {}
    if situation.command.kind in (Kind.SETUP, Kind.NATIVE):
        source, cwd = os.path.realpath(source_folder(situation)), os.path.realpath(situation.cwd)
        roots["src"] = source if cwd.startswith(source + "/") else cwd
    if situation.target and situation.target.prefix != situation.target.base_prefix:
        roots["env"] = str(situation.target.prefix)
    if situation.torch:
        roots["site"] = str(situation.torch.folder.parent)
    return {name: folder for name, folder in roots.items() if folder != "/"}


def _cache_settings(settings: Settings, storage: Storage, environ: Environ) -> CacheSettings | None:
    ccache = find_ccache(settings, storage, environ)
    if not ccache or not settings.object_cache or environ.get("CCACHE_DISABLE"):
        return None
    for_objects = parse_size(settings.cache_size) // 2  # the other half is for wheels
    return CacheSettings(
        program=str(ccache),
        dir=str(storage.cache / OBJECTS),
        shared=[f"{folder}/{OBJECTS}" for folder in settings.shared_cache],
        size=f"{for_objects // 1024}Ki",
    )
