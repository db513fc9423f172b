"""The table of repairs: as the shims get it, and as it bears on a source tree."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path

from .._core.data import DATA, load_table
from .._core.files import Table, files_in
from .._core.storage import digest, try_write_json
from .._core.versions import Version, parse_version
from .._runtime.protocol import ShimSettings
from .._toolchain.model import Toolchain
from .subjects import Subject

FOLDER = "repairs-v1"
CODE_ENDINGS = frozenset(".c .cc .cpp .cxx .cu .cuh .h .hh .hpp .inc .inl".split())
_LARGEST_SOURCE = 4 << 20


def rule_table(toolchain: Toolchain) -> list[Table]:
    """Give each repair's fields, as `Rule` has them."""
    cuda = toolchain.cuda.version if toolchain.cuda else ()
    torch = parse_version(toolchain.torch.version) if toolchain.torch else ()
    return [
        _for_versions(row, {"torch": torch, "cuda": cuda})
        for row in load_table("repairs")["repair"]
    ]


def _for_versions(row: Table, in_use: dict[str, Version]) -> Table:
    def has_reached(versions: Table) -> bool:
        return any(parse_version(versions[one]) <= in_use[one] for one in in_use if one in versions)

    return {
        **row,
        "is_certain": has_reached(row),
        "is_likely": has_reached(row.get("likely", {})),
        "headers": _our_headers(row.get("include", "")),
    }


def _our_headers(included: str) -> dict[str, str]:
    headers: dict[str, str] = {}
    for name in re.findall(r'"(cudabuild_\w+\.h)"', included):
        text = (DATA / "headers" / name).read_text()
        headers |= {name: text, **_our_headers(text)}
    return headers


def write_rules(toolchain: Toolchain, cache: Path) -> str:
    """Give the file from which the shims read them; nothing if it cannot be written."""
    rules = rule_table(toolchain)
    path = cache / FOLDER / f"rules-{digest(rules)}.json"
    return str(path) if path.exists() or try_write_json(path, {"rules": rules}) else ""


def code_files(folder: Path) -> Iterator[tuple[Path, str]]:
    """Yield each C, C++ or CUDA file of a tree, with its text as Latin-1, which keeps its bytes."""
    for path in files_in(folder):
        if path.suffix in CODE_ENDINGS and path.is_file() and path.stat().st_size < _LARGEST_SOURCE:
            try:
                yield path, path.read_bytes().decode("latin-1")
            except PermissionError:  # nor can a compiler read it
                continue


def for_subject(settings: ShimSettings, subject: Subject, toolchain: Toolchain) -> ShimSettings:
    """Give the shims' settings for one source tree."""
    if subject.recipe:  # it knows which architectures its package can have
        return settings.replace(targets=[])
    if not (settings.repairs and subject.source and subject.source.has_cuda):
        return settings
    expected = found_by_scan(subject.source.folder, toolchain)
    return settings.replace(repairs_host_code=True, expected_repairs=expected)


def found_by_scan(folder: Path, toolchain: Toolchain) -> list[str]:
    """Name the repairs whose fault would show only at the link, when all else is compiled."""
    waiting = {row["name"]: row for row in rule_table(toolchain) if row.get("scan")}
    waiting = {name: row for name, row in waiting.items() if row["is_certain"]}
    found: set[str] = set()
    for _, text in code_files(folder) if waiting else ():
        found.update(name for name, row in waiting.items() if re.search(row["scan"], text))
    return sorted(found)
