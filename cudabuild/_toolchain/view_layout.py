"""Which link in a toolkit view leads where."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from glob import has_magic
from pathlib import Path

from .._host.system import SYSTEM_LIBRARY_FOLDERS
from .._runtime.rewrite.search_paths import (
    LAST_HEADERS,
    LAST_LIBRARIES,
    STUBS,
    TARGET,
    TOOLKIT_HEADERS,
    TOOLKIT_LIBRARIES,
)
from .kinds import ComponentKind
from .layouts import Listings
from .model import Component, Nvcc, Rank, Toolchain

STUB = f"{STUBS}/libcuda.so"
MERGED_HEADERS = "host/merged"
_TOOLS = (
    *"nvcc.profile crt cudafe++ ptxas nvlink fatbinary bin2c cuobjdump nvdisasm nvprune".split(),
    *"cu++filt __nvcc_device_query cicc tileiras".split(),
)
_SIGNS_OF_A_SHARED_FOLDER = re.compile(r"stdio\.h|zlib\.h|python\d.*|libc\.so.*|libz\.so.*")
_FIXED = {
    "lib": "lib64",
    MERGED_HEADERS: "../include",
    f"{TARGET}/lib64": "lib",
    f"{TOOLKIT_LIBRARIES}/stubs": f"../../../{STUBS}",
    f"{TARGET}/bin": "../../bin",  # conda's nvcc.profile looks here
    f"{TARGET}/nvvm": "../../nvvm",
    "extras/CUPTI/include": "../../include",
    "extras/CUPTI/lib64": "../../lib64",
}


def links(toolchain: Toolchain, listings: Listings) -> dict[str, str]:
    found: dict[str, str] = {}
    cuda = toolchain.cuda
    for component in toolchain.components_in_view:  # cuda comes first, so the others override it
        _add_component(found, component, toolchain.kinds[component.name], cuda, listings)
    if cuda and toolchain.nvcc:
        found |= _toolkit(cuda, toolchain.nvcc, listings)
    found |= _ranked_copies(found, cuda, listings)
    return {**found, **_FIXED} if cuda else {**found, "lib": "lib64"}


def _ranked_copies(
    found: dict[str, str], cuda: Component | None, listings: Listings
) -> dict[str, str]:
    """Link each header and library again in the folders that compilers search: see search_paths."""
    own = (
        [os.path.realpath(folder) for folder in (cuda.include, cuda.lib) if folder] if cuda else []
    )
    places = {
        "include": (TOOLKIT_HEADERS, LAST_HEADERS),
        "lib64": (TOOLKIT_LIBRARIES, LAST_LIBRARIES),
    }
    copies: dict[str, str] = {}
    if cccl := found.get("include/cccl"):  # CUDA 13 keeps Thrust and CUB there
        copies |= {
            f"{LAST_HEADERS}/{name}": f"{cccl}/{name}" for name in listings.names(Path(cccl))
        }
    for path, target in found.items():
        folder, name = os.path.split(path)
        if folder in places:
            of_toolkit, last = places[folder]
            copies[f"{last}/{name}"] = target
            if os.path.dirname(target) in own:
                copies[f"{of_toolkit}/{name}"] = target
    return copies


def overrides_toolkit(links: dict[str, str], cuda: Component, listings: Listings) -> bool:
    """Does the toolkit's own folder have another copy of a header that was chosen elsewhere?"""
    return any(
        f"include/{name}" in links and f"{TOOLKIT_HEADERS}/{name}" not in links
        for name in listings.names(cuda.include)
    )


def _add_component(
    found: dict[str, str],
    component: Component,
    kind: ComponentKind,
    cuda: Component | None,
    listings: Listings,
) -> None:
    if cuda and component.include == cuda.include / "cccl":
        return  # it is reached there
    is_toolkit = component is cuda
    for folder, source, patterns in (
        (
            # MPI's headers give warnings, unless they are found as system headers.
            LAST_HEADERS if kind.host else "include",
            component.include,
            (*kind.files, kind.header.partition("/")[0], *(["cccl"] if is_toolkit else [])),
        ),
        ("lib64", component.lib, kind.libraries or (f"lib{kind.library}.*",)),
    ):
        if source is None:
            continue
        real, names = os.path.realpath(source), listings.names(source)
        if is_toolkit and not any(map(_SIGNS_OF_A_SHARED_FOLDER.fullmatch, names)):
            chosen = sorted(names - {"stubs"})
        else:
            chosen = _matching(names, patterns)
            start = f"{folder}/"
            linked = [path[len(start) :] for path in found if path.startswith(start)]
            for name in _matching(linked, patterns):  # no file of another version may stay
                del found[f"{folder}/{name}"]
        found |= {f"{folder}/{name}": f"{real}/{name}" for name in chosen}
        for name in sorted(chosen, key=len):
            plain = re.sub(r"(?<=\.so)(\.\d+)+$|(?<=\w)_v\d+(?=\.h$)", "", name)
            if plain != name and (folder == "lib64" or name.startswith("cudnn")):
                found.setdefault(f"{folder}/{plain}", f"{real}/{name}")


def _matching(names: Iterable[str], patterns: Iterable[str]) -> list[str]:
    """A system's folder holds thousands of names, so their starts are compared first."""
    flat = [pattern for pattern in patterns if "/" not in pattern]
    starts = tuple(re.split(r"[*?[]", pattern)[0] for pattern in flat)
    # A name or a prefix needs no regular expression.
    prefixes = tuple(start for start in starts if f"{start}*" in flat)
    others = [pattern for pattern in flat if has_magic(pattern) and pattern[:-1] not in prefixes]
    return sorted(
        name
        for name in names
        if name.startswith(starts)
        if name.startswith(prefixes) or name in flat or any(fnmatchcase(name, p) for p in others)
    )


def _toolkit(cuda: Component, nvcc: Nvcc, listings: Listings) -> dict[str, str]:
    # nvcc takes its root from the path that it is called by: libexec/.. is the view.
    found = {"libexec/nvcc": str(nvcc.wrapper or nvcc.program)}
    for folder in (cuda.root.resolve() / "bin", nvcc.program.parent):
        for name in listings.names(folder).intersection(_TOOLS):
            found[f"bin/{name}"] = found[f"libexec/{name}"] = str(folder / name)
    for name in ("nvvm", "version.json", "version.txt"):
        places = (nvcc.program.parent.parent / name, cuda.root.resolve() / name)
        if place := next(filter(Path.exists, places), None):
            found[name] = str(place)
    folders = [
        cuda.root / "stubs/lib64",
        cuda.root / "lib/stubs",
        (cuda.lib or cuda.root) / "stubs",
    ]
    for folder in folders:
        for name in listings.names(folder) & {"libcuda.so", "libnvidia-ml.so"}:
            found[f"lib64/stubs/{name}"] = f"{os.path.realpath(folder)}/{name}"
    return found


def homes(links: dict[str, str], stores: Iterable[str]) -> dict[str, str]:
    """For each shared library, the real folder that a run path should name."""
    found = {}
    for path, target in links.items():
        folder, home = os.path.dirname(path), os.path.dirname(target)
        is_lasting = home not in SYSTEM_LIBRARY_FOLDERS and not home.startswith(tuple(stores))
        if folder == "lib64" and ".so" in path and is_lasting:
            found[os.path.basename(path)] = home
    return found


def torch_homes(toolchain: Toolchain, listings: Listings) -> dict[str, str]:
    """The same for the libraries that torch brings, where a build may mean no other."""
    found = {}
    for name, copy in toolchain.torch_copies.items():
        chosen, kind = toolchain.components.get(name), toolchain.kinds[name]
        is_same = chosen and chosen.library == copy.library
        if copy.lib and is_same and chosen and chosen.rank is not Rank.SETTING:
            for file in _matching(listings.names(copy.lib), kind.libraries):
                found[file] = found[re.sub(r"(\.\d+)+$", "", file)] = str(copy.lib.resolve())
    return found
