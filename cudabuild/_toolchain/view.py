"""The toolkit view: a CUDA_HOME of symlinks in the classic layout, with our shims in it."""

from __future__ import annotations

import json
import logging
import os
import re
import shutil
import sys
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from .._core.errors import StateIsFull
from .._core.files import Table
from .._core.own_files import PACKAGE_FOLDER, RUNTIME_FOLDER
from .._core.process import Environ, which
from .._core.storage import Storage, digest, spare_folder
from .._host import compilers
from .._host.system import MACHINE
from .._runtime import protocol
from .._runtime.rewrite import search_paths
from .._runtime.rewrite.inputs import read_view
from .._runtime.rewrite.programs import is_shim
from .._runtime.rewrite.usage import note_use
from . import launchers, view_files, view_layout
from .cuda.driver_stub import make_driver_stub
from .cuda.toolkit import option_table
from .identity import ToolchainIdentity, identify
from .launchers import FROZEN_PACKAGE, HERE
from .layouts import Listings
from .model import Component, Toolchain

_log = logging.getLogger(__name__)
# Makefiles and scripts write $(CC) and $CUDA_HOME without quotes, and flags split at , : and =.
_PLAIN_PATH = r"[\w./+@-]*"
_COUNTED_FOLDERS = (
    "include",
    "lib64",
    search_paths.TOOLKIT_HEADERS,
    search_paths.TOOLKIT_LIBRARIES,
    search_paths.LAST_HEADERS,
    search_paths.LAST_LIBRARIES,
)


class View(NamedTuple):
    folder: Path
    links: Mapping[str, str]
    files: Mapping[str, str]
    shims: Mapping[str, str]  # by role
    toolchain: Toolchain
    identity: ToolchainIdentity
    stores: tuple[str, ...] = ()  # our own folders
    notes: tuple[str, ...] = ()

    def shim(self, role: str) -> str:
        return str(self.folder / self.shims[role])

    def prefix_of(
        self, component: Component, lib_folders: tuple[str, ...] = ("lib", "lib64")
    ) -> Path:
        """Give a folder with include/HEADER and an unversioned library in one of `lib_folders`."""
        kind, root = self.toolchain.kinds[component.name], component.root
        libraries = [root / lib / f"lib{kind.library}.so" for lib in lib_folders]
        has_library = not kind.library or any(map(os.path.exists, libraries))
        is_classic = has_library and (root / "include" / kind.header).exists()
        is_lasting = not search_paths.is_inside(str(root), self.stores)
        return root if (is_classic and is_lasting) or kind.host else self.folder


def describe_view(
    toolchain: Toolchain, host_flags: str, listings: Listings, environ: Environ, storage: Storage
) -> View:
    """Work out a view without writing it. Its name is a digest of all that is in it."""
    links, identity = view_layout.links(toolchain, listings), identify(toolchain)
    views = views_folder(storage)
    stores = [str(storage.state / name) for name in ("views", "toolkits")]
    notes = []
    if views.parent != storage.state:
        stores.append(str(views))
        notes.append(
            f"the view is in {views}: make cannot take the name {storage.state} (state_dir)"
        )
    roles = {"cc": toolchain.cc, "cxx": toolchain.cxx}
    commands = {role: _behind_shim(c.command) for role, c in roles.items() if c}
    shims = {role: f"host/{role}/{os.path.basename(c[0])}" for role, c in commands.items()}
    shims["ninja"] = "bin/ninja"
    shims |= {name: f"bin/{name}" for name in ("make", "gmake") if which(name, environ)}
    if toolchain.nvcc:
        shims["nvcc"] = "bin/nvcc"
    facts = {  # read as ViewFacts
        "format": 1,
        "protocol": protocol.VERSION,
        **_compiler_facts(
            toolchain, _wrapper_options(toolchain, links, listings), environ, storage
        ),
        "host_flags": host_flags,
        "compilers": commands,
        "homes": view_layout.homes(links, stores),
        "torch_homes": view_layout.torch_homes(toolchain, listings),
        "stores": stores,
        "shims": shims,
        "ninja": storage.remember(["ninja", MACHINE, sys.prefix, __file__], _our_ninja),
        "identity": identity.tools,
    }
    code = _frozen_code()
    folders = Counter(map(os.path.dirname, links))
    counts = {name: folders[name] for name in _COUNTED_FOLDERS if folders[name]}
    files = {path: launchers.launcher(role) for role, path in shims.items()}
    files |= {**code, launchers.START: launchers.start_script(code, counts)}
    files["view.json"] = json.dumps(facts, sort_keys=True)
    folder = views / digest([links, files])[:20]
    return View(folder, links, files, shims, toolchain, identity, tuple(stores), tuple(notes))


def _is_plain(path: Path) -> bool:
    return re.fullmatch(_PLAIN_PATH, str(path)) is not None


def views_folder(storage: Storage) -> Path:
    for parent in (storage.state, storage.cache / "state"):
        if _is_plain(parent):
            return parent / "views"
    return spare_folder({"TMPDIR": "/var/tmp"}).resolve() / "views"  # which outlasts a job


def _behind_shim(command: tuple[str, ...]) -> tuple[str, ...]:
    """CC may name another view's shim, as a copied line of `cudabuild env` does."""
    if not is_shim(command[0]) and not is_shim(os.path.dirname(os.path.realpath(command[0]))):
        return command
    place = Path(command[0]).parent
    try:
        return (*read_view(str(place.parent.parent)).compilers[place.name], *command[1:])
    except (OSError, ValueError, TypeError, KeyError) as error:
        _log.debug("%s stays in front of its compiler: %r", command[0], error)
        return command


def _wrapper_options(toolchain: Toolchain, links: dict[str, str], listings: Listings) -> list[str]:
    """A wrapper calls nvcc by its real path, so that nvcc does not know of the view."""
    cuda, nvcc = toolchain.cuda, toolchain.nvcc
    if not (cuda and nvcc and nvcc.wrapper):
        return []
    options = [f"-I{HERE}/include", f"-L{HERE}/lib64"]
    if view_layout.overrides_toolkit(links, cuda, listings):
        # By this name the shim leaves the folder whole, and ahead of the toolkit's stale copy.
        options[0] = f"-I{HERE}/{view_layout.MERGED_HEADERS}"
    return options


def _compiler_facts(
    toolchain: Toolchain, nvcc_options: list[str], environ: Environ, storage: Storage
) -> Table:
    cxx, nvcc = toolchain.cxx, toolchain.nvcc
    gcc = compilers.partner_path(cxx.command[0], wants_cxx=False) if cxx else None
    return {
        "nvcc": {
            "program": "libexec/nvcc",
            "extra": nvcc_options,
            **option_table(nvcc.help if nvcc else ""),
        },
        "compiler_family": cxx.family if cxx else "",
        "gcc_beside_compiler": os.path.realpath(gcc) if gcc else "",
        "compiler_homes": compilers.runtime_folders(cxx, environ, storage) if cxx else [],
    }


def _frozen_code() -> dict[str, str]:
    """Give the rewriter's files, by their paths in a view."""
    files = {f"{FROZEN_PACKAGE}/__init__.py": ""}
    for path in (RUNTIME_FOLDER / "rewrite").glob("*.py"):
        files[f"{FROZEN_PACKAGE}/rewrite/{path.name}"] = path.read_text(encoding="utf-8")
    return files


def _our_ninja() -> str:
    beside = PACKAGE_FOLDER.parent / "bin/ninja"  # where the running Python is a container's
    if beside.exists():
        return str(beside)
    import ninja

    return os.path.join(ninja.BIN_DIR, "ninja")


def make_view(view: View, environ: Environ) -> None:
    """Make the view in one step, or mend what a purge or a crash has done to it."""
    try:
        if view.folder.is_dir():
            note_use(str(view.folder))  # first, so that no `cache prune` takes it meanwhile
            _fill(view.folder, view, environ)
            return
        partial = view.folder.with_name(f".{view.folder.name}.{os.urandom(4).hex()}")
        try:
            _fill(partial, view, environ)
            note_use(str(partial))
            partial.rename(view.folder)
        except OSError:
            if not view.folder.is_dir():  # else another job has placed it
                raise
        finally:
            shutil.rmtree(partial, ignore_errors=True)
    except OSError as error:
        fix = "free some space, or set CUDABUILD_STATE_DIR to another folder"
        raise StateIsFull(f"cannot make {view.folder}: {error.strerror}", fix) from None


def _fill(folder: Path, view: View, environ: Environ) -> None:
    for name in ("include", "lib64", search_paths.LAST_HEADERS):
        os.makedirs(folder / name, exist_ok=True)
    # An empty script succeeds. So these lie apart, and report a view whose files were emptied.
    # nvcc's stays, since build scripts take the folder above its real path for the toolkit.
    apart = view.folder.parent.with_name("launchers") / view.folder.name
    moved = {path: apart / role / os.path.basename(path) for role, path in view.shims.items()}
    moved.pop(view.shims.get("nvcc", ""), None)
    for path, text in view.files.items():
        named = text if path.endswith(".py") else text.replace(HERE, str(view.folder))
        view_files.place_file(moved.get(path, folder / path), named)
    view_files.place_links(apart, {"view.json": str(view.folder / "view.json")})  # for is_view
    view_files.place_links(folder, {**view.links, **{p: str(real) for p, real in moved.items()}})
    view_files.remove_damaged_bytecode(folder / FROZEN_PACKAGE, sys.implementation.cache_tag)
    cuda, cc, stub = view.toolchain.cuda, view.toolchain.cc, folder / view_layout.STUB
    if cuda and cc and view_layout.STUB not in view.links and not view_files.is_whole_library(stub):
        make_driver_stub(stub, cuda.include, cc.command, environ)
