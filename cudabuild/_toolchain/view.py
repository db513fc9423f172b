"""The toolkit view: a CUDA_HOME of symlinks in the classic layout, with our shims in it."""

from __future__ import annotations

import contextlib
import json
import logging
import os
import shlex
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from .._core.errors import StateIsFull
from .._core.files import Table
from .._core.log import logging_errors
from .._core.own_files import RUNTIME_FOLDER
from .._core.process import Environ
from .._core.storage import Storage, digest
from .._host import compilers
from .._runtime import protocol
from .._runtime.execute.store_script import STORE_SCRIPT, STORE_SCRIPT_PATH
from . import view_layout
from .cuda.driver_stub import make_driver_stub
from .cuda.toolkit import option_table
from .identity import ToolchainIdentity, identify
from .layouts import Listings
from .model import Component, Toolchain

_log = logging.getLogger(__name__)
_FROZEN_PACKAGE = "shim/cudabuild_runtime"
_HERE = "@VIEW@"
# The view holds its own copy of the rewriter, and needs no particular Python: a build folder that
# remembers the view still builds after this cudabuild is upgraded or removed.
_LAUNCHER = """#!/bin/sh
for python in {python} /usr/bin/python3 python3; do command -v "$python" >/dev/null && break; done
exec "$python" -IS {here}/shim/start.py {here} {role} "$@"
"""
_START = """import gc, sys
gc.disable()  # a shim is short-lived, and its imports make no garbage
sys.path.insert(0, sys.argv[1] + "/shim")
from cudabuild_runtime.rewrite.main import main
sys.exit(main())
"""


class View(NamedTuple):
    folder: Path
    links: Mapping[str, str]
    files: Mapping[str, str]
    shims: Mapping[str, str]  # by role
    toolchain: Toolchain
    identity: ToolchainIdentity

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
        is_in_our_state = root.is_relative_to(self.folder.parent.parent)
        return root if (is_classic and not is_in_our_state) or kind.host else self.folder


def describe_view(
    toolchain: Toolchain, host_flags: str, listings: Listings, environ: Environ, storage: Storage
) -> View:
    """Work out a view without writing it. Its name is a digest of all that is in it."""
    links, identity = view_layout.links(toolchain, listings), identify(toolchain)
    stores = [str(storage.state / name) for name in ("views", "toolkits")]
    roles = {"cc": toolchain.cc, "cxx": toolchain.cxx}
    commands = {role: compiler.command for role, compiler in roles.items() if compiler}
    shims = {role: f"host/{role}/{os.path.basename(c[0])}" for role, c in commands.items()}
    shims["ninja"] = "bin/ninja"
    if toolchain.nvcc:
        shims["nvcc"] = "bin/nvcc"
    facts = {  # read as ViewFacts
        "format": 1,
        "protocol": protocol.VERSION,
        **_compiler_facts(toolchain, environ, storage),
        "host_flags": host_flags,
        "compilers": commands,
        "homes": view_layout.homes(links, stores),
        "torch_homes": view_layout.torch_homes(toolchain, listings),
        "stores": stores,
        "shims": shims,
        "ninja": storage.remember(["ninja", sys.prefix, __file__], _our_ninja),
        "identity": identity.tools,
    }
    python = shlex.quote(os.path.realpath(sys.executable))
    files = {path: _LAUNCHER.format(python=python, here=_HERE, role=r) for r, path in shims.items()}
    files |= _frozen_code()
    files["view.json"] = json.dumps(facts, sort_keys=True)
    folder = storage.state / "views" / digest([links, files])[:20]
    return View(folder, links, files, shims, toolchain, identity)


def _compiler_facts(toolchain: Toolchain, environ: Environ, storage: Storage) -> Table:
    cxx, nvcc = toolchain.cxx, toolchain.nvcc
    gcc = compilers.partner_path(cxx.command[0], wants_cxx=False) if cxx else None
    return {
        "nvcc": {
            "program": "libexec/nvcc",
            # A wrapper calls nvcc by its real path, so that nvcc does not know of the view.
            "extra": [f"-I{_HERE}/include", f"-L{_HERE}/lib64"] if nvcc and nvcc.wrapper else [],
            **option_table(nvcc.help if nvcc else ""),
        },
        "compiler_family": cxx.family if cxx else "",
        "gcc_beside_compiler": os.path.realpath(gcc) if gcc else "",
        "compiler_homes": compilers.runtime_folders(cxx, environ, storage) if cxx else [],
    }


def _frozen_code() -> dict[str, str]:
    """Give the rewriter's files and the two scripts beside it, by their paths in a view."""
    files = {"shim/start.py": _START, f"{_FROZEN_PACKAGE}/__init__.py": ""}
    for path in (RUNTIME_FOLDER / "rewrite").glob("*.py"):
        files[f"{_FROZEN_PACKAGE}/rewrite/{path.name}"] = path.read_text()
    files[STORE_SCRIPT_PATH] = STORE_SCRIPT
    return files


def _our_ninja() -> str:
    import ninja

    return os.path.join(ninja.BIN_DIR, "ninja")


def make_view(view: View, environ: Environ) -> None:
    """Make the view in one step, or mend what a purge took from it."""
    try:
        if view.folder.is_dir():
            _fill(view.folder, view, environ)
            return
        partial = view.folder.with_name(f".{view.folder.name}.{os.urandom(4).hex()}")
        try:
            _fill(partial, view, environ)
            with logging_errors(_log, "placing the view (another job may have)", OSError):
                partial.rename(view.folder)
        finally:
            shutil.rmtree(partial, ignore_errors=True)
    except OSError as error:
        fix = "free some space, or set CUDABUILD_STATE_DIR to another folder"
        raise StateIsFull(f"cannot make {view.folder}: {error.strerror}", fix) from None


def _fill(folder: Path, view: View, environ: Environ) -> None:
    paths = (*view.links, *view.files, "include/", "lib64/")
    for parent in set(map(os.path.dirname, paths)):
        os.makedirs(folder / parent, exist_ok=True)
    for path, target in view.links.items():
        if not os.path.lexists(f"{folder}/{path}"):
            with contextlib.suppress(FileExistsError):  # another job is mending it too
                os.symlink(target, f"{folder}/{path}")
    for path, text in view.files.items():
        if not os.path.exists(f"{folder}/{path}"):
            _write(folder / path, text, view.folder)
    cuda, cc = view.toolchain.cuda, view.toolchain.cc
    if cuda and cc and not os.path.lexists(folder / view_layout.STUB):
        make_driver_stub(folder / view_layout.STUB, cuda.include, cc.command, environ)


def _write(path: Path, text: str, final_folder: Path) -> None:
    is_json = path.suffix == ".json"
    here = json.dumps(str(final_folder))[1:-1] if is_json else shlex.quote(str(final_folder))
    partial = path.with_name(f"{path.name}.{os.getpid()}")
    partial.write_text(text.replace(_HERE, here), errors="surrogateescape")
    partial.chmod(0o755 if text.startswith("#!") else 0o644)
    partial.replace(path)
