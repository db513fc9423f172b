"""The CUDA toolkit proper: where its nvcc really is, and what that nvcc can do."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from pathlib import Path

from ..._core.files import read_start
from ..._core.process import Environ, run_and_capture, which
from ..._core.storage import Storage, file_stamp
from ..._core.versions import Version, parse_version
from ..._runtime.rewrite.programs import is_view
from ..model import Component, Nvcc
from .compatibility import row_for_toolkit

_VALUE_NOT_SHOWN_IN_HELP = ("dependency-output", "qpp-config")
_HANDS_OVER = re.compile(r"""(?:exec\s+)?["']?(/[^"'$\n]*/nvcc)["']?\s+"\$\{?@\}?"\s*""")


def roots_behind(root: str, wanted: Version, environ: Environ) -> Iterator[str]:
    """The toolkits that a folder stands for, best first."""
    if is_view(root):
        return
    binaries, headers = (os.path.realpath(f"{root}/{name}") for name in ("bin", "include"))
    owner = os.path.dirname(binaries)
    if owner != os.path.realpath(root) and headers.startswith(owner + "/"):
        yield owner  # the HPC SDK's cuda/bin and cuda/include are links into cuda/VERSION
    yield root
    for sdk in (root, os.path.dirname(root)):
        if os.path.isdir(f"{sdk}/compilers") or os.path.isdir(f"{sdk}/math_libs"):
            yield from _sdk_toolkits(sdk, wanted)
    if os.path.exists(f"{root}/bin/nvcc"):
        real, _ = _unwrap(Path(root, "bin/nvcc"), environ)
        yield str(real.parent.parent)


def _sdk_toolkits(sdk: str, wanted: Version) -> list[str]:
    names = os.listdir(f"{sdk}/cuda") if os.path.isdir(f"{sdk}/cuda") else []
    versions = {parse_version(name): name for name in names if name[0].isdigit()}
    best = sorted(versions, key=lambda v: (v == wanted, v[:1] == wanted[:1], v), reverse=True)
    return [f"{sdk}/cuda/{versions[version]}" for version in best]


def companions(cuda: Component) -> list[str]:
    """Where the rest of this toolkit is: in it, or in the HPC SDK's other folders."""
    sdk, version = cuda.root.parent.parent, cuda.root.name
    if cuda.root.parent.name != "cuda" or not os.path.isdir(sdk / "math_libs"):
        return [str(cuda.root)]
    split = [f"math_libs/{version}", "math_libs"]
    split += [f"comm_libs/{v}{name}" for v in (f"{version}/", "") for name in ("nccl", "nvshmem")]
    return [str(cuda.root), *(str(sdk / folder) for folder in split)]


def _unwrap(nvcc: Path, environ: Environ) -> tuple[Path, Path | None]:
    """The real nvcc, and the wrapper that must stay in front of it."""
    program = nvcc.resolve()
    for _ in range(4):
        text = read_start(program, 1 << 14)
        if not text.startswith("#!"):
            break
        code = "\n".join(line for line in text.splitlines() if not re.match(r"\s*(#|$)", line))
        plain = _HANDS_OVER.fullmatch(code.strip())
        if plain and os.path.exists(plain[1]):
            program = Path(plain[1]).resolve()
            continue
        said = run_and_capture([program, "--dryrun", "-E", "-x", "cu", os.devnull], environ).stderr
        here = re.search(r"^#\$ _HERE_=(.*)", said, re.MULTILINE)
        return (Path(here[1], "nvcc").resolve() if here else program), program
    return program, None


def describe_nvcc(cuda: Component, environ: Environ, storage: Storage) -> Nvcc:
    program, wrapper = _unwrap(cuda.root / "bin/nvcc", environ)
    on_path = which("nvcc", environ)
    if on_path and not wrapper and not is_view(str(on_path.parent.parent)):
        behind, script = _unwrap(on_path, environ)
        wrapper = script if behind == program else None

    def ask_nvcc() -> list[str] | None:
        answers = [
            run_and_capture([program, option], environ) for option in ("--help", "--list-gpu-code")
        ]
        return [answer.stdout for answer in answers] if answers[0].status == 0 else None

    help_text, codes = storage.remember(["nvcc", file_stamp(program)], ask_nvcc) or ("", "")
    limits = read_start(cuda.include / "crt/host_config.h")
    gcc = re.search(r"__GNUC__ > (\d+)[^#]*#\s*error", limits)
    clang = re.search(r"clang version must be less than (\d+)", limits)
    listed = sorted({int(number) for number in re.findall(r"^sm_(\d+)", codes, re.MULTILINE)})
    return Nvcc(
        program=program,
        wrapper=wrapper,
        help=help_text,
        architectures=tuple(listed or row_for_toolkit("architectures", cuda.version) or ()),
        newest_gcc=int(gcc[1]) if gcc else row_for_toolkit("newest_gcc", cuda.version),
        newest_clang=int(clang[1]) - 1 if clang else None,
    )


def option_table(help_text: str) -> dict[str, object]:
    """nvcc's options for the shim, by spelling: [long name, whether a value follows]."""
    options: dict[str, list[object]] = {}
    line = re.compile(r"^--([\w-]+)(?: ([^\s(].*?))?\s*(?:\((-[\w-]+)\)|\s--[\w-]+)?\s*$", re.M)
    for name, value, short in line.findall(help_text):
        for spelling in filter(None, (f"--{name}", short)):
            options[spelling] = [name, bool(value) or name in _VALUE_NOT_SHOWN_IN_HELP]
    werror = re.search(r"^--Werror .*?Allowed values[^:]*:(.*?)\.\s", help_text, re.M | re.DOTALL)
    return {"options": options, "werror": re.findall(r"'([\w-]+)'", werror[1] if werror else "")}
