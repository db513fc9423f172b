"""GPU architectures, in the spellings that people and build systems use."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import NamedTuple

from ._shim.gencode import runs_on

_SPELLING = re.compile(
    r"(sm_?|compute_?)?([1-9][0-9]?)\.?([0-9])([af]?)(\+ptx|-virtual|-real)?", re.IGNORECASE
)
_GENERATIONS = {
    "pascal": "6.0 6.1+PTX",
    "volta": "7.0+PTX",
    "turing": "7.5+PTX",
    "ampere": "8.0 8.6+PTX",
    "ada": "8.9+PTX",
    "hopper": "9.0+PTX",
    "blackwell": "10.0 12.0+PTX",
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
    def gencode(self) -> str:
        kinds = ("sm", "compute") if self.ptx else ("sm",)
        return " ".join(
            f"-gencode=arch=compute_{self.compact},code={kind}_{self.compact}" for kind in kinds
        )


def parse_archs(text: str) -> tuple[Arch, ...]:
    """Read `80,90`, `8.0;9.0a+PTX`, `sm_80 sm_90` or `Hopper`."""
    ptx: dict[tuple[int, str], bool] = {}
    for word in re.findall(r"[^\s,;\"']+", text):
        for spelling in _GENERATIONS.get(word.lower(), word).split():
            match = _SPELLING.fullmatch(spelling)
            if not match:
                raise ValueError(f"{word!r} is not a GPU architecture such as 80, 8.6 or 90a")
            key = int(match[2] + match[3]), match[4].lower()
            wants_ptx = (match[5] or "").lower() in ("+ptx", "-virtual")
            ptx[key] = ptx.get(key, False) or wants_ptx
    return tuple(Arch(*key, ptx[key]) for key in sorted(ptx))


def uncovered(wanted: Iterable[Arch], codes: Iterable[str]) -> list[Arch]:
    """The wanted GPUs that can run none of `codes` (sm_80, compute_90, ...)."""
    present = list(codes)
    return [arch for arch in wanted if not any(runs_on(code, arch.number) for code in present)]


def show_archs(archs: Iterable[Arch]) -> str:
    return ", ".join(map(str, archs))
