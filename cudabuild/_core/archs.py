"""GPU architectures, in the spellings that people and build systems use."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from .._runtime.rewrite.gencode import runs_on

_SPELLING = re.compile(
    r"(sm_?|compute_?)?([1-9][0-9]?)\.?([0-9])([af]?)(\+ptx|-virtual|-real)?", re.IGNORECASE
)
# As in _get_cuda_arch_flags of torch 2.14.1. The installed torch's own table goes before it.
_GENERATIONS = {
    "kepler+tesla": "3.7",
    "kepler": "3.5+PTX",
    "maxwell+tegra": "5.3",
    "maxwell": "5.0;5.2+PTX",
    "pascal": "6.0;6.1+PTX",
    "volta+tegra": "7.2",
    "volta": "7.0+PTX",
    "turing": "7.5+PTX",
    "ampere+tegra": "8.7",
    "ampere": "8.0;8.6+PTX",
    "ada": "8.9+PTX",
    "hopper": "9.0+PTX",
    "blackwell+tegra": "11.0",
    "blackwell": "10.0;10.3;12.0;12.1+PTX",
    "rubin": "10.7+PTX",
}


class Arch(NamedTuple):
    number: int  # 86 for compute capability 8.6
    suffix: str = ""
    ptx: bool = False

    def __str__(self) -> str:
        return f"{self.number // 10}.{self.number % 10}{self.suffix}"

    @property
    def compact(self) -> str:
        return f"{self.number}{self.suffix}"

    @property
    def for_torch(self) -> str:
        return f"{self}+PTX" if self.ptx else str(self)

    @property
    def for_cmake(self) -> str:
        return self.compact if self.ptx else f"{self.compact}-real"

    @property
    def codes(self) -> tuple[str, ...]:
        """What a binary that is built for it holds: sm_80, and compute_80 with PTX."""
        kinds = ("sm", "compute") if self.ptx else ("sm",)
        return tuple(f"{kind}_{self.compact}" for kind in kinds)

    @property
    def gencode(self) -> str:
        return " ".join(f"-gencode=arch=compute_{self.compact},code={code}" for code in self.codes)


def parse_archs(text: str, generations: Mapping[str, str] | None = None) -> tuple[Arch, ...]:
    """Read `80,90`, `8.0;9.0a+PTX`, `sm_80 sm_90` or `Hopper`. `generations` are torch's names."""
    names = {**_GENERATIONS, **(generations or {})}
    archs = []
    for word in re.findall(r"[^\s,;\"']+", text):
        for spelling in names.get(word.lower(), word).split(";"):
            match = _SPELLING.fullmatch(spelling)
            if not match:
                raise ValueError(f"{word!r} is not a GPU architecture such as 80, 8.6 or 90a")
            wants_ptx = (match[5] or "").lower() in ("+ptx", "-virtual")
            archs.append(Arch(int(match[2] + match[3]), match[4].lower(), wants_ptx))
    return merge_archs(archs)


def merge_archs(archs: Iterable[Arch]) -> tuple[Arch, ...]:
    """Sort them and name each once, with PTX if any mention asks for it."""
    with_ptx_last = {(arch.number, arch.suffix): arch for arch in sorted(archs)}
    return tuple(with_ptx_last.values())


def nearest_code(gpu: int, candidates: Iterable[Arch]) -> Arch | None:
    """The newest candidate whose machine code runs on a GPU; else the newest whose PTX does."""
    newest_first = sorted(candidates, reverse=True)
    for arch in newest_first:
        if runs_on(f"sm_{arch.compact}", gpu):
            return arch._replace(ptx=False)
    with_ptx = (arch for arch in newest_first if arch.ptx)
    return next((arch for arch in with_ptx if runs_on(f"compute_{arch.compact}", gpu)), None)


def uncovered(
    wanted: Iterable[Arch], codes: Iterable[str], cuda: tuple[int, ...] = ()
) -> list[Arch]:
    """Give the wanted GPUs that can run none of `codes` (sm_80, compute_90, ...) from that CUDA."""
    present = list(codes)
    return [gpu for gpu in wanted if not any(runs_on(code, gpu.number, cuda) for code in present)]


def format_archs(archs: Iterable[Arch]) -> str:
    return ", ".join(map(str, archs))
