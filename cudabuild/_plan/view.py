"""The toolkit view: a CUDA_HOME of symlinks in the classic layout, with our shims in it."""

from __future__ import annotations

import contextlib
import json
import os
import re
import shlex
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from .._compile.entry_points import RUNTIME_FOLDER
from .._errors import StateIsFull
from .._model import Environ, Toolchain
from .._runtime import protocol
from .._runtime.execute.store import STORE_SCRIPT, STORE_SCRIPT_PATH
from .._storage import digest
from .._survey import compilers
from .._survey.programs import ask
from .._survey.situation import Situation
from .._survey.toolkit import option_table
from .._textfile import peek
from . import view_layout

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
_STUB_LIBRARY_ERROR = 34  # CUDA_ERROR_STUB_LIBRARY


class View(NamedTuple):
    folder: Path
    links: Mapping[str, str]
    files: Mapping[str, str]
    shims: Mapping[str, str]  # by role
    identity: tuple[str, ...]

    def shim(self, role: str) -> str:
        return str(self.folder / self.shims[role])


def describe(situation: Situation, toolchain: Toolchain) -> View:
    links = view_layout.links(situation, toolchain)
    stores = [str(situation.storage.state / name) for name in ("views", "toolkits")]
    roles = {"cc": toolchain.cc, "cxx": toolchain.cxx}
    commands = {role: compiler.command for role, compiler in roles.items() if compiler}
    shims = {role: f"host/{role}/{os.path.basename(c[0])}" for role, c in commands.items()}
    shims["ninja"] = "bin/ninja"
    if toolchain.nvcc:
        shims["nvcc"] = "bin/nvcc"
    identity = [str(compiler[:3]) for compiler in roles.values() if compiler]
    for component in toolchain.components.values():
        if view_layout.is_in_view(component, situation):
            identity += [f"{component.name} {component.version}", os.path.realpath(component.root)]
    cxx, nvcc = toolchain.cxx, toolchain.nvcc
    gcc = compilers.partner_path(cxx.command[0], wants_cxx=False) if cxx else None
    content = {  # read as ViewFacts
        "format": 1,
        "protocol": protocol.VERSION,
        "nvcc": {
            "program": "libexec/nvcc",
            # A wrapper calls nvcc by its real path, so that nvcc does not know of the view.
            "extra": [f"-I{_HERE}/include", f"-L{_HERE}/lib64"] if nvcc and nvcc.wrapper else [],
            **option_table(nvcc.help if nvcc else ""),
        },
        "host_flags": situation.settings.host_flags,
        "compilers": commands,
        "compiler_family": cxx.family if cxx else "",
        "gcc_beside_compiler": os.path.realpath(gcc) if gcc else "",
        "compiler_homes": (
            cxx and compilers.runtime_folders(cxx, situation.environ, situation.storage)
        )
        or [],
        "homes": view_layout.homes(links, stores),
        "torch_homes": view_layout.torch_homes(situation, toolchain),
        "stores": stores,
        "shims": shims,
        "ninja": situation.storage.remember(["ninja", sys.prefix, __file__], _our_ninja),
        "identity": identity,
    }
    python = shlex.quote(os.path.realpath(sys.executable))
    files = {path: _LAUNCHER.format(python=python, here=_HERE, role=r) for r, path in shims.items()}
    files |= _frozen_code()
    files["view.json"] = json.dumps(content, sort_keys=True)
    folder = situation.storage.state / "views" / digest([links, files])[:20]
    return View(folder, links, files, shims, tuple(identity))


def _frozen_code() -> dict[str, str]:
    """Return the rewriter's files and the two scripts beside it, by their paths in a view."""
    files = {"shim/start.py": _START, f"{_FROZEN_PACKAGE}/__init__.py": ""}
    for path in (RUNTIME_FOLDER / "rewrite").glob("*.py"):
        files[f"{_FROZEN_PACKAGE}/rewrite/{path.name}"] = path.read_text()
    files[STORE_SCRIPT_PATH] = STORE_SCRIPT
    return files


def _our_ninja() -> str:
    import ninja

    return os.path.join(ninja.BIN_DIR, "ninja")


def make(view: View, toolchain: Toolchain, environ: Environ) -> None:
    """Make the view in one step, or mend what a purge took from it."""
    try:
        if view.folder.is_dir():
            _fill(view.folder, view, toolchain, environ)
            return
        partial = view.folder.with_name(f".{view.folder.name}.{os.urandom(4).hex()}")
        try:
            _fill(partial, view, toolchain, environ)
            with contextlib.suppress(OSError):  # another job was quicker
                partial.rename(view.folder)
        finally:
            shutil.rmtree(partial, ignore_errors=True)
    except OSError as error:
        fix = "free some space, or set CUDABUILD_STATE_DIR to another folder"
        raise StateIsFull(f"cannot make {view.folder}: {error.strerror}", fix) from None


def _fill(folder: Path, view: View, toolchain: Toolchain, environ: Environ) -> None:
    for parent in {
        os.path.dirname(path) for path in (*view.links, *view.files, "include/", "lib64/")
    }:
        os.makedirs(folder / parent, exist_ok=True)
    for path, target in view.links.items():
        if not os.path.lexists(f"{folder}/{path}"):
            with contextlib.suppress(FileExistsError):
                os.symlink(target, f"{folder}/{path}")
    for path, text in view.files.items():
        if not os.path.exists(f"{folder}/{path}"):
            partial = folder / f"{path}.{os.getpid()}"
            is_json = path == "view.json"
            here = json.dumps(str(view.folder))[1:-1] if is_json else shlex.quote(str(view.folder))
            partial.write_text(text.replace(_HERE, here), errors="surrogateescape")
            partial.chmod(0o755 if text.startswith("#!") else 0o644)
            partial.replace(folder / path)
    if not os.path.lexists(folder / view_layout.STUB):
        _make_driver_stub(folder / view_layout.STUB, toolchain, environ)


def _make_driver_stub(stub: Path, toolchain: Toolchain, environ: Environ) -> None:
    """NVIDIA's wheels have no libcuda.so to link against: make one from the names in cuda.h."""
    if toolchain.cuda is None or toolchain.cc is None:
        return
    header = peek(toolchain.cuda.include / "cuda.h")
    names = set(re.findall(r"CUDAAPI +(cu\w+)", header))
    renamed = re.findall(r"#\s*define +cu\w+ +(?:__CUDA_API_(PTDS|PTSZ)\()?(cu\w+)", header)
    names |= {name for _, name in renamed} | {f"{n}_{kind.lower()}" for kind, n in renamed if kind}
    if not names:
        return
    aliases = [f'int {name}(void) __attribute__((alias("fail")));' for name in sorted(names)]
    stub.parent.mkdir(exist_ok=True)
    source = stub.with_name(f"stub.{os.getpid()}.c")
    source.write_text(
        "\n".join([f"static int fail(void) {{ return {_STUB_LIBRARY_ERROR}; }}", *aliases])
    )
    built = source.with_suffix(".so")
    options = ["-x", "c", "-shared", "-fPIC", "-nostdlib", "-Wl,-soname,libcuda.so.1"]
    if (
        ask([*toolchain.cc.command, *options, source, "-o", built], environ).status == 0
        and built.exists()
    ):
        built.replace(stub)
    source.unlink()
