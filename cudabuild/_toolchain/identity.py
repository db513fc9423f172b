"""The one identity of a toolchain. Every key, stamp, lock and JIT folder derives from it."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import NamedTuple

from .._core.archs import Arch
from .._core.files import Table
from .._core.storage import digest, file_stamp
from .._core.versions import Version, format_version
from .._host.python import TargetPython
from .._host.system import MACHINE, glibc_version
from .._host.torch import Torch
from .model import Toolchain


class ToolchainIdentity(NamedTuple):
    """What decides a binary, apart from its source and its own flags."""

    compilers: tuple[str, ...]
    components: tuple[str, ...]  # each one's version, and its real folder
    files: tuple[Path, ...]  # programs and headers, which may be replaced in place
    cuda: Version
    torch: Torch | None
    python: TargetPython | None
    archs: tuple[Arch, ...]

    @property
    def tools(self) -> tuple[str, ...]:
        """What a view tells the shims, for the keys of objects.

        Nodes of several CPUs may share a home, and have their compilers at the same paths.
        """
        return (*self.compilers, *self.components, MACHINE)  # the rewriter reads these by place

    @property
    def compilers_and_archs(self) -> str:
        """The part that no install can change: for the lock on an environment."""
        return digest([MACHINE, self.compilers, self.archs])

    @property
    def key(self) -> str:
        """Names this toolchain in this environment: for a JIT folder."""
        torch, python = self.torch, self.python
        of_torch = [torch.identity, torch.folder] if torch else [None, None]
        return digest([self.tools, *of_torch, python and python.abi, self.archs])

    def portable(self, text: str) -> str:
        """Replace the venv's name, so that the same build in another one has the same key."""
        if self.python is None or not self.python.is_venv:
            return text
        return re.sub(rf"{re.escape(str(self.python.prefix))}(?![^/:])", "<env>", text)

    def to_json(self) -> Table:
        """Give it free of one environment's folder names, as a wheel's key needs it."""
        torch, python = self.torch, self.python
        stamps = [file_stamp(file) for file in self.files]
        # A wheel's files get a new time in every environment, so only their size counts.
        stamps = [stamp[1:2] if "site-packages" in str(stamp[0]) else stamp for stamp in stamps]
        return {
            "toolchain": [[self.portable(fact) for fact in self.tools], stamps],
            "torch": torch and [torch.identity, self.portable(str(torch.folder))],
            "python": python and [python.abi, python.version, str(python.base_prefix)],
            "glibc": glibc_version(),
        }

    def to_stamp(self, uses_torch: bool) -> Table:
        return {
            "torch": self.torch.version if self.torch and uses_torch else None,
            "cuda": format_version(self.cuda) or None,
            "archs": list(map(str, self.archs)),
            "cpu": MACHINE,
        }


def identify(toolchain: Toolchain) -> ToolchainIdentity:
    compilers = [compiler for compiler in (toolchain.cc, toolchain.cxx) if compiler]
    components = []
    for component in toolchain.components_in_view:
        components += [f"{component.name} {component.version}", os.path.realpath(component.root)]
    files = [Path(compiler.command[0]) for compiler in compilers]
    if toolchain.nvcc:
        files.append(toolchain.nvcc.wrapper or toolchain.nvcc.program)
    files += [c.include / toolchain.kinds[c.name].header for c in toolchain.components.values()]
    return ToolchainIdentity(
        compilers=tuple(str((c.command, c.family, c.version)) for c in compilers),
        components=tuple(components),
        files=tuple(files),
        cuda=toolchain.cuda.version if toolchain.cuda else (),
        torch=toolchain.torch,
        python=toolchain.python,
        archs=toolchain.architectures.archs,
    )
