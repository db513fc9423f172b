"""The repairs of a tree's setup.py, makefiles, CMake files and shell scripts, as new text."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from .._core.files import files_in, read_start
from .._runtime.rewrite.gencode import runs_on
from .._toolchain.model import Toolchain

_NAMES = re.compile(r"(?i)(gnu)?makefile(\.\w+)?|CMakeLists\.txt|.*\.(mk|cmake|sh|py)")
_OF_GPU_BUILD = re.compile(r"(?i)nvcc|cpp_extension|-gencode|CUDA_ARCHITECTURES")
_LISTS_GPUS = re.compile(r"(?im)^[^#\n]*(?:arch|code)[^#\n]*")
_CODE = re.compile(r"\b(compute_|sm_)(\d{2,3})\b")
_CMAKE_LIST = re.compile(r'(CUDA_ARCHITECTURES[ \t]+"?)(\d\d[-\w; \t]*?)(?="|[ \t]*(?:\)|$))', re.M)
_TORCH_LIST = re.compile(
    r"""os\.environ\[(['"]TORCH_CUDA_ARCH_LIST['"])\]\s*=\s*(['"])[^'"\n]*\2"""
)
_INCLUDE_DIRS = re.compile(r"(\binclude_dirs\s*=\s*\[)([^\[\]()]*)(?=\])")
_RELATIVE = re.compile(r"""(?:^|(?<=,))(\s*)(['"][^/'"][^'"]*['"])(?=\s*(?:,|$))""")
_GATE = "torch.cuda.is_available()"
_APPENDS_FLAG = 'os.environ["NVCC_APPEND_FLAGS"] = os.getenv("NVCC_APPEND_FLAGS", "") + " {}"'


def build_scripts(folder: Path) -> Iterator[tuple[Path, str]]:
    """Yield each script that has to do with nvcc, with its text as Latin-1."""
    for path in files_in(folder):
        is_script = _NAMES.fullmatch(path.name) and "CMakeFiles" not in path.parts
        if is_script and _OF_GPU_BUILD.search(read_start(path)) and not path.is_symlink():
            yield path, path.read_bytes().decode("latin-1")


def expected_repairs(path: Path, text: str, toolchain: Toolchain) -> Iterator[str]:
    """Say what a build would change of the script's doings."""
    if _without_dropped_gpus(text, toolchain) != text:
        yield "built for the target, not for GPUs that nvcc has dropped"
    if path.name == "setup.py" and _GATE in text:
        yield "answered its test for a GPU from the target, where there is none"
    if "cpp_extension" in text and _with_standard(text, _torchs_standard(toolchain)) != text:
        yield "raised the C++ standard to torch's"


def repair_script(
    path: Path, text: str, toolchain: Toolchain, flags: Sequence[str], specific: int
) -> str:
    """`flags`: those that repairs give nvcc. `specific`: the GPU whose own code it needs."""
    text = _without_dropped_gpus(text, toolchain)
    # From CUDA 12.9 on, -arch=sm_90a also makes PTX for plain compute_90.
    text = re.sub(r"-arch[= ]sm_(\d+a)\b", r"-gencode=arch=compute_\1,code=sm_\1", text)
    if "-std=c++17" in flags:
        text = _with_standard(text, 17)
    if path.suffix != ".py" or "cpp_extension" not in text:
        return text
    text = _with_standard(text, _torchs_standard(toolchain))
    if listed := _for_torch(toolchain):
        text = _TORCH_LIST.sub(rf"os.environ.setdefault(\1, \g<2>{listed}\2)", text)
    if path.name != "setup.py":
        return text
    before, text, settings = text, _with_absolute_includes(text), []
    if "CUDAExtension" in text:
        settings = [one for one in _settings(text, toolchain, flags, specific) if one not in text]
    if settings or text != before:
        text = _before_first_import(text, ["import os", *settings])
    return text.replace(_GATE, "(torch.version.cuda is not None)")


def _settings(text: str, toolchain: Toolchain, flags: Sequence[str], specific: int) -> list[str]:
    listed = _for_torch(toolchain)
    settings = [_APPENDS_FLAG.format(flag) for flag in flags if not flag.startswith("-std=")]
    if specific:
        settings.append(f'os.environ["TORCH_CUDA_ARCH_LIST"] = "{specific // 10}.{specific % 10}a"')
    elif re.search("-gencode|-arch", text):
        settings += map(_APPENDS_FLAG.format, _flags_for_lacking_targets(text, toolchain))
    elif listed and "TORCH_CUDA_ARCH_LIST" not in text:
        settings.append(f'os.environ.setdefault("TORCH_CUDA_ARCH_LIST", "{listed}")')
    return settings


def _for_torch(toolchain: Toolchain) -> str:
    return ";".join(arch.for_torch for arch in toolchain.architectures.archs)


def _with_absolute_includes(text: str) -> str:
    return _INCLUDE_DIRS.sub(
        lambda match: match[1] + _RELATIVE.sub(r"\1os.path.abspath(\2)", match[2]), text
    )


def _torchs_standard(toolchain: Toolchain) -> int:
    return toolchain.torch.standard if toolchain.torch else 0


def _with_standard(text: str, least: int) -> str:
    def raised(match: re.Match[str]) -> str:
        return f"{match[1]}{least}" if int(match[2]) < least else match[0]

    return re.sub(r"(-std[= ]\w+\+\+|CMAKE_(?:CUDA|CXX)_STANDARD +)([012]\d)\b", raised, text)


def _without_dropped_gpus(text: str, toolchain: Toolchain) -> str:
    archs, nvcc = toolchain.architectures.archs, toolchain.nvcc
    if not (nvcc and nvcc.architectures and archs):
        return text
    oldest, target = min(nvcc.architectures), archs[0].compact

    def in_code(match: re.Match[str]) -> str:
        return match[1] + target if int(match[2]) < oldest else match[0]

    def in_cmake_list(match: re.Match[str]) -> str:
        entries = re.findall(r"(\d+)([-\w]*)", match[2])
        kept = [number + rest for number, rest in entries if int(number) >= oldest]
        if len(kept) == len(entries):
            return match[0]
        listed = ";".join(dict.fromkeys([*kept, *(arch.compact for arch in archs)]))
        return match[1] + (listed if match[1].endswith('"') else f'"{listed}"')

    text = _LISTS_GPUS.sub(lambda line: _CODE.sub(in_code, line[0]), text)
    return _CMAKE_LIST.sub(in_cmake_list, text)


def _flags_for_lacking_targets(text: str, toolchain: Toolchain) -> Iterator[str]:
    """As in a build, a list that has code for one GPU alone, or only newer GPUs, is a choice."""
    named = [int(number) for number in re.findall(r"\bsm_(\d+)\b", re.sub("#.*", "", text))]
    if named and not re.search(r"\bsm_\d+[af]\b", text):
        for arch in toolchain.architectures.archs:
            is_served = any(runs_on(f"sm_{number}", arch.number) for number in named)
            if arch.number > min(named) and not is_served:
                yield f"-gencode=arch=compute_{arch.compact},code=sm_{arch.compact}"


def _before_first_import(script: str, lines: Sequence[str]) -> str:
    first = re.search(r"(?m)^(import |from (?!__future__))", script)
    position, ending = first.start() if first else 0, "\r\n" if "\r\n" in script else "\n"
    return script[:position] + "".join(line + ending for line in lines) + script[position:]
