"""Tell whether two objects or libraries hold the same device code, apart from generated names.

    python device_code.py FIRST SECOND [--cuobjdump PROGRAM]

Two folders are compared by their .so files. cuobjdump is in the wheel nvidia-cuda-cuobjdump, and
in Triton's. The status is 1 for a difference, and 2 if there is no device code to compare.

For each architecture it compares every function's instructions, relocations, attributes and
shared memory, every variable's size and first value, and all PTX. It leaves out line tables, the
folders in a string that names a source, and the empty objects of headers that no code refers to.
"""

from __future__ import annotations

import argparse
import hashlib
import re
import shutil
import struct
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from elftools.elf.elffile import ELFFile

_GENERATED = re.compile(r"(\d+)((?:_GLOBAL__N_|_INTERNAL)_[0-9a-f]{8}_(\d+)_)")
_RELOCATABLE = re.compile(r"__nv_static_(\d+)_")
_NUMBERED = re.compile(r"(\$str|__unnamed|\$__internal|\$L__BB|\$L__info_string|__T)[_$]?\d*")
_PATH = re.compile(rb"[ -~]*/([^/]+\.(?:cu|cuh|h|hpp|inl|cpp)\0)")
_PTX_VARIABLE = re.compile(
    r"^(?:\.\w+ )?\.(?:global|const) [^=\n]* ([^\s=]+?)(?:\[(\d+)\])?(?: = \{?(.*?)\}?)?;$", re.M
)
_SIZED = 4  # the format of an attribute that has a length
_HOLD_SYMBOL_NUMBERS = (0x0A, 0x0F)  # EIATTR_PARAM_CBANK, EIATTR_EXTERNS

Part = tuple[str, str, str]  # the architecture, the name, and a digest


def without_generated_names(text: str) -> str:
    """Drop nvcc's module id, which holds the source's folder and often a process number."""
    for pattern in (_GENERATED, _RELOCATABLE):
        pieces, position = [], 0
        while found := pattern.search(text, position):
            start, end = _span_of_id(found) if pattern is _GENERATED else _span_of_prefix(found)
            pieces += [text[position:start], "<module>"]
            position = end
        text = "".join([*pieces, text[position:]])
    return _NUMBERED.sub(r"\1", text)


def _span_of_id(found: re.Match) -> tuple[int, int]:
    """The name before it may end in a digit, so take the fewest digits that can be its length."""
    digits, least = found[1], len(found[2]) + int(found[3])
    count = next((n for n in range(1, len(digits)) if int(digits[-n:]) > least), len(digits))
    return found.start(2) - count, found.start(2) + int(digits[-count:])


def _span_of_prefix(found: re.Match) -> tuple[int, int]:
    return found.start(), found.end() + int(found[1])


def device_code(path: Path, cuobjdump: str = "cuobjdump") -> Counter[Part]:
    parts: Counter[Part] = Counter()
    for binary in sorted(path.rglob("*.so")) if path.is_dir() else [path]:
        with tempfile.TemporaryDirectory() as folder:
            for option in ("-xelf", "-xptx"):
                command = [cuobjdump, option, "all", binary.absolute()]
                done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
                if done.returncode and "does not contain device code" not in done.stderr:
                    raise OSError(f"cuobjdump cannot read {binary}: {done.stderr.strip()}")
            for file in Path(folder).iterdir():
                architecture = re.findall(r"sm_\d+[a-z]?", file.name)[-1]
                if file.suffix == ".ptx":
                    architecture, found = architecture.replace("sm", "compute"), _read_ptx(file)
                else:
                    found = _read_cubin(file)
                parts.update((architecture, name, _digest(value)) for name, value in found)
    return parts


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]


def _read_cubin(path: Path) -> Iterator[tuple[str, object]]:
    with path.open("rb") as file:
        elf = ELFFile(file)
        sections = list(elf.iter_sections())
        by_name = {section.name: section for section in sections}
        symbols = list(by_name[".symtab"].iter_symbols())
        names = [without_generated_names(symbol.name) for symbol in symbols]
        relocations = defaultdict(list)  # by the number of their section
        for section in sections:
            if section["sh_type"] in ("SHT_REL", "SHT_RELA"):
                relocations[section["sh_info"]] += [
                    (
                        r["r_offset"],
                        r["r_info_type"],
                        names[r["r_info_sym"]],
                        r.entry.get("r_addend"),
                    )
                    for r in section.iter_relocations()
                ]
        referred_to = {name for listed in relocations.values() for _, _, name, _ in listed}
        resources = defaultdict(list)  # registers and stack, by symbol
        for kind, value in _attributes(by_name.get(".nv.info")):
            if len(value) == 8 and (number := struct.unpack("<II", value)[0]) < len(symbols):
                resources[symbols[number].name].append((kind, value[4:]))

        for number, section in enumerate(sections):
            name = section.name.removeprefix(".text.")
            if name == section.name:
                continue
            attributes = _attributes(by_name.get(f".nv.info.{name}"))
            shared, constants = (by_name.get(f".nv.{s}.{name}") for s in ("shared", "constant2"))
            yield (
                without_generated_names(name),
                (
                    section.data(),
                    sorted(relocations[number], key=str),
                    sorted(resources[name]),
                    [pair for pair in attributes if pair[0] not in _HOLD_SYMBOL_NUMBERS],
                    shared["sh_size"] if shared else 0,
                    constants.data() if constants else b"",
                ),
            )
        for symbol, name in zip(symbols, names):
            number, size = symbol["st_shndx"], symbol["st_size"]
            section = sections[number] if isinstance(number, int) else None
            if not (section and size and re.match(r"\.nv\.(global|constant3)", section.name)):
                continue
            value = section.data()[symbol["st_value"] :][:size]
            if value != b"\0" or name in referred_to:
                yield name, _without_folder(value)


def _attributes(section) -> Iterator[tuple[int, bytes]]:
    data, position = section.data() if section else b"", 0
    while position < len(data):
        form, kind, size = struct.unpack_from("<BBH", data, position)
        start, end = (4, 4 + size) if form == _SIZED else (2, 4)
        yield kind, data[position + start : position + end]
        position += end


def _without_folder(value: bytes) -> bytes:
    found = _PATH.fullmatch(value)
    return found[1] if found else value


def _read_ptx(path: Path) -> Iterator[tuple[str, object]]:
    text = without_generated_names(path.read_text(errors="replace"))
    text = re.split(r"^\s*\.section\s", text, maxsplit=1, flags=re.M)[0]
    text = re.sub(r"//.*|^\s*\.(loc|file)\s.*", "", text, flags=re.M)
    code = _PTX_VARIABLE.sub("", text)
    for found in _PTX_VARIABLE.finditer(text):
        name, size, numbers = found.groups()
        if numbers and " .b8 " in found[0] and re.fullmatch(r"[\d, ]+", numbers):
            value = bytes(map(int, numbers.split(","))).ljust(int(size or 0), b"\0")
            yield name, _without_folder(value)
        elif size != "1" or numbers or name in code:
            yield name, found[0]
    for piece in re.split(r"^(?=(?:\.\w+ )*\.(?:entry|func)\b)", code, flags=re.M):
        name = re.search(r"\.(?:entry|func)\s*(?:\([^)]*\))?\s*([^\s(]+)", piece)
        yield name[1] if name else "the header", piece.split()


def differences(first: Counter[Part], second: Counter[Part]) -> list[str]:
    """Return a line for each function or variable that is not the same in both."""
    left, right = ({part[:2] for part in extra} for extra in (first - second, second - first))
    kinds = {"differs": left & right, "only in the first": left - right}
    kinds["only in the second"] = right - left
    return [f"{arch} {kind}: {name}" for kind in kinds for arch, name in sorted(kinds[kind])]


def find_cuobjdump(folders: Sequence[str | Path] = sys.path) -> str | None:
    patterns = ("nvidia/*/bin/cuobjdump", "triton/backends/nvidia/bin/cuobjdump")
    of_wheels = (str(p) for folder in folders for x in patterns for p in Path(folder).glob(x))
    return shutil.which("cuobjdump") or next(of_wheels, None)


def compare_with_plain(ours: Path, plain: Path, site_packages: Path) -> dict[str, object]:
    """Compare the architectures that we built; a plain build may hold more."""
    cuobjdump = find_cuobjdump([site_packages]) or "cuobjdump"
    first, second = device_code(ours, cuobjdump), device_code(plain, cuobjdump)
    built = {architecture for architecture, _, _ in first}
    second = Counter({part: count for part, count in second.items() if part[0] in built})
    return {"parts": sum(first.values()), "differences": differences(first, second)}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("paths", type=Path, nargs=2, help="objects, libraries or folders")
    parser.add_argument("--cuobjdump", default=find_cuobjdump())
    options = parser.parse_args()
    if not options.cuobjdump:
        parser.error("there is no cuobjdump: pip install nvidia-cuda-cuobjdump")
    try:
        first, second = (device_code(path, options.cuobjdump) for path in options.paths)
    except OSError as error:
        parser.error(str(error))
    if not first and not second:
        parser.error("neither holds device code")
    lines = differences(first, second)
    print("\n".join(lines) or f"the same: {sum(first.values())} functions and variables")
    return 1 if lines else 0


if __name__ == "__main__":
    sys.exit(main())
