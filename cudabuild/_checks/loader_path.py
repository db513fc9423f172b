"""Folders on LD_LIBRARY_PATH that make a program load the wrong library."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

from .._core.finding import WARNING, Finding
from .._core.fix import Fix
from .._core.process import Environ, path_entries
from .._core.versions import format_version
from .._toolchain.hints import Hints
from .._toolchain.layouts import roots_of, version_in_file_name
from .._toolchain.model import Toolchain

_VARIABLE = "LD_LIBRARY_PATH"


def check_shadows(toolchain: Toolchain, hints: Hints) -> Iterator[Finding]:
    folders = path_entries(_VARIABLE, hints.environ)
    for copy in filter(None, map(toolchain.torch_copies.get, ("cudnn", "nccl", "nvjitlink"))):
        first = next((f for f in folders if copy.library in hints.listings.names(f)), None)
        if first is None or Path(first, copy.library).resolve().parent == copy.lib:
            continue
        # nvJitLink's header has no version: it is its toolkit's, and a newer one serves.
        is_linker = copy.name == "nvjitlink"
        versioned = toolchain.kinds["cuda" if is_linker else copy.name]
        found = hints.listings.find(versioned, roots_of(first)[0])
        theirs = found.version if found else version_in_file_name(Path(first, copy.library))
        ours = toolchain.torch.cuda if toolchain.torch and is_linker else copy.version
        harms = theirs[:2] < ours if is_linker else theirs != ours[: len(theirs)]
        if len(theirs) > 1 and harms:
            message = (
                f"{first} on {_VARIABLE} holds {toolchain.kinds[copy.name].title} "
                f"{format_version(theirs)}, which can be loaded in place of the "
                f"{format_version(ours)} that torch was built for"
            )
            yield Finding("library-shadowed", WARNING, message, _unload_or_remove(first, hints))


def check_stubs(environ: Environ) -> Iterator[Finding]:
    for folder in path_entries(_VARIABLE, environ):
        if "stubs" in Path(folder).parts and os.path.isdir(folder):
            message = f"{folder} is on {_VARIABLE}: programs may load a stub, not the driver"
            yield Finding("stubs-on-path", WARNING, message, _remove(folder, environ))


def _unload_or_remove(folder: str, hints: Hints) -> Fix:
    is_toolkit = os.path.exists(f"{roots_of(folder)[0]}/bin/nvcc")
    for module in hints.modules:
        if folder in module.values.get(_VARIABLE, []) and not is_toolkit:
            return Fix.module("unload", module.name)
    return _remove(folder, hints.environ)


def _remove(folder: str, environ: Environ) -> Fix:
    rest = [entry for entry in path_entries(_VARIABLE, environ) if entry != folder]
    return Fix.set_variable(_VARIABLE, ":".join(rest)) if rest else Fix.unset(_VARIABLE)
