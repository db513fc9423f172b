"""The target's torch, read from its files: importing it would take seconds."""

from __future__ import annotations

import logging
import mmap
import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from .._core.archs import Arch, parse_archs
from .._core.files import read_start
from .._core.storage import Storage, file_stamp
from .._core.versions import Version, parse_version
from .installed import find_distribution
from .python import TargetPython

_log = logging.getLogger(__name__)
_FIRST_WITH_NEW_ABI_ONLY = (2, 7)
_FIRST_TO_NEED_GCC_9 = (2, 3)  # where c10/util/C++17.h does not say
_ARCH = r"[1-9]\d?\.\d[af]?"
_QUOTED_ARCH = rf"""['"]({_ARCH})['"]"""
_NAMED_ARCHS = rf"""['"]([\w+]+)['"], *['"]({_ARCH}(?:\+PTX|;{_ARCH})*)['"]"""


class Torch(NamedTuple):
    folder: Path
    version: str  # as torch.__version__ has it
    pin: str  # as pip knows it; empty if pip does not
    cuda: Version  # empty for a build without CUDA
    git_version: str
    standard: int
    least_gcc: int
    cxx11_abi: bool | None
    architectures: tuple[int, ...]
    is_official: bool  # a release that PyTorch built itself
    accepted_archs: tuple[Arch, ...]  # by its extension builder; empty if that could not be read
    generations: Mapping[str, str]  # its names for architectures, in lower case

    def accepts(self, arch: Arch) -> bool:
        return not self.accepted_archs or arch._replace(ptx=False) in self.accepted_archs

    @property
    def identity(self) -> str:
        return f"{self.version} cuda={self.cuda} abi={self.cxx11_abi} {self.git_version}"


class RocmTorch(Exception):
    """The target's torch is for AMD's GPUs. That ends our part in any command."""

    def __init__(self, python: Path, folder: Path, version: str) -> None:
        super().__init__(f"torch {version} is built for ROCm, which cudabuild does not serve")
        self.python, self.folder, self.version = python, folder, version


def find_torch(target: TargetPython, storage: Storage) -> Torch | None:
    """Raises RocmTorch."""
    folders = (entry / "torch" for entry in target.path)
    folder = next((folder for folder in folders if (folder / "version.py").is_file()), None)
    if folder is None:
        return None
    values = dict(
        re.findall(r"^(\w+)[^=\n]*= *['\"](.*)['\"]", read_start(folder / "version.py"), re.M)
    )
    version = values.get("__version__", "0")
    if values.get("hip"):
        raise RocmTorch(target.executable, folder, version)
    distribution = find_distribution("torch", [folder.parent])
    bindings = folder / "lib/libtorch_python.so"
    builder = read_start(folder / "utils/cpp_extension.py")
    return Torch(
        folder=folder,
        version=version,
        pin=distribution.version if distribution else "",
        cuda=parse_version(values.get("cuda", ""))[:2],
        git_version=values.get("git_version", ""),
        standard=_standard(folder, builder),
        least_gcc=_least_gcc(folder, version),
        cxx11_abi=_abi(folder, version),
        architectures=tuple(
            storage.remember(["torch", file_stamp(bindings)], lambda: _archs(bindings))
        ),
        is_official=bool(
            distribution and _is_official(version, read_start(distribution.info / "WHEEL"))
        ),
        accepted_archs=_accepted_archs(builder),
        generations=_generations(builder),
    )


def _least_gcc(folder: Path, version: str) -> int:
    if stated := re.search(r"We need GCC (\d+)", read_start(folder / "include/c10/util/C++17.h")):
        return int(stated[1])
    return 9 if parse_version(version) >= _FIRST_TO_NEED_GCC_9 else 0


def _is_official(version: str, wheel_file: str) -> bool:
    """Up to 2.6, PyTorch's wheels are tagged linux_x86_64 inside; their +cu124 tells them."""
    release = re.fullmatch(r"[\d.]+(\+cu\d+|\+cpu)?", version)
    return bool(release and wheel_file and (release[1] or "manylinux" in wheel_file))


def _accepted_archs(builder: str) -> tuple[Arch, ...]:
    """The list in _get_cuda_arch_flags, beyond which torch raises "Unknown CUDA arch"."""
    listed = re.search(r"\bsupported_arches = \[([^\]]*)\]", builder)
    return parse_archs(" ".join(re.findall(_QUOTED_ARCH, listed[1]))) if listed else ()


def _generations(builder: str) -> dict[str, str]:
    table = re.search(r"\bnamed_arches = [^\[]*\[([^\]]*)\]", builder)
    pairs = re.findall(_NAMED_ARCHS, table[1]) if table else []
    return {name.lower(): archs for name, archs in pairs}


def _standard(folder: Path, builder: str) -> int:
    """The standard that torch's own extension builder passes."""
    passed = re.findall(r"'-std=c\+\+(\d\d)'", builder)
    demanded = re.findall(
        r"#error C\+\+(\d\d) or later", read_start(folder / "include/ATen/ATen.h")
    )
    return int(max(demanded) if demanded else min(passed, default="17"))


def _abi(folder: Path, version: str) -> bool | None:
    config = read_start(folder / "share/cmake/Torch/TorchConfig.cmake")
    stated = re.search(r"_GLIBCXX_USE_CXX11_ABI=([01])", config)
    if stated:
        return stated[1] == "1"
    return True if parse_version(version) >= _FIRST_WITH_NEW_ABI_ONLY else None


def _archs(bindings: Path) -> list[int]:
    """The string behind torch.cuda.get_arch_list()."""
    try:
        with bindings.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
            listed = re.search(rb"sm_\d+[af]?(?: (?:sm|compute)_\d+[af]?)+", data)
            text = listed[0] if listed else b""
    except (OSError, ValueError) as error:
        _log.debug("torch's own architectures are not known: %s", error)
        return []
    return sorted({int(number) for number in re.findall(rb"sm_(\d+)", text)})
