"""Read from and add to a wheel."""

from __future__ import annotations

import base64
import copy
import hashlib
import json
import shutil
import zipfile
from pathlib import Path

from .._core.files import Table
from .._core.requirements import requirement_name
from .._host.installed import STAMP_FILE
from .source import Source


def _info_folder(wheel: zipfile.ZipFile) -> str:
    tops = (name.partition("/")[0] for name in wheel.namelist())
    return next(top for top in tops if top.endswith(".dist-info"))


def extract_metadata(path: Path, into: Path) -> str:
    with zipfile.ZipFile(path) as wheel:
        info = _info_folder(wheel)
        wheel.extractall(into, [name for name in wheel.namelist() if name.startswith(f"{info}/")])
    return info


def write_provisional_metadata(source: Source, into: Path) -> str:
    """What the files say of a package, for resolving before its setup.py can run."""
    name, version = source.name or "unnamed-extension", source.version or "0"
    info = into / f"{name.replace('-', '_')}-{version}.dist-info"
    lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    lines += [f"Provides-Extra: {extra}" for extra in source.extras]
    lines += [f"Requires-Dist: {requirement}" for requirement in _with_torch(source)]
    info.mkdir(parents=True, exist_ok=True)
    (info / "METADATA").write_text("\n".join(lines) + "\n", encoding="utf-8")
    return info.name


def write_empty_wheel(source: Source, into: Path) -> str:
    """Give a wheel with only that metadata, for an install that is thrown away."""
    info = write_provisional_metadata(source, into)
    name = f"{info.removesuffix('.dist-info')}-py3-none-any.whl"
    with zipfile.ZipFile(into / name, "w") as wheel:
        wheel.write(into / info / "METADATA", f"{info}/METADATA")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr(f"{info}/RECORD", "")
    return name


def _with_torch(source: Source) -> list[str]:
    """An extension needs torch, whether or not it says so."""
    if any(requirement_name(text) == "torch" and "extra" not in text for text in source.requires):
        return list(source.requires)
    declared = [text for text in source.build_requires if requirement_name(text) == "torch"]
    return [*source.requires, *(declared or ["torch"])]


def add_stamp(path: Path, stamp: Table) -> None:
    """Note in the wheel's metadata what it was built for, so that a later check can tell."""
    content = json.dumps(stamp, indent=1).encode()
    checksum = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
    partial = path.with_suffix(".partial")
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(partial, "w") as new:
        info = _info_folder(old)
        name, record = f"{info}/{STAMP_FILE}", old.getinfo(f"{info}/RECORD")
        for entry in old.infolist():
            if entry.filename not in (name, record.filename):
                with old.open(entry) as reader, new.open(copy.copy(entry), "w") as writer:
                    shutil.copyfileobj(reader, writer)
        rows = [row for row in old.read(record).decode().splitlines() if not row.startswith(name)]
        added = zipfile.ZipInfo(name, record.date_time)
        added.external_attr = 0o100644 << 16
        new.writestr(added, content)
        new.writestr(record, "\n".join([f"{name},sha256={checksum},{len(content)}", *rows, ""]))
    partial.replace(path)
