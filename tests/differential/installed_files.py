"""Describe the files that an install left, without what differs between two plain installs."""

import base64
import csv
import hashlib
import json
import os
import re
import stat

from elftools.elf.elffile import ELFFile

_DYNAMIC_TAGS = {
    "DT_NEEDED": "needed",
    "DT_SONAME": "soname",
    "DT_RPATH": "rpath",
    "DT_RUNPATH": "runpath",
}
_LONGEST_TEXT_KEPT = 1000


def list_files(folder):
    """Give each file's identity, which changes when it is written."""
    listed = {}
    for path in folder.rglob("*"):
        status = path.lstat()
        if not stat.S_ISDIR(status.st_mode):
            listed[path] = (status.st_ino, status.st_size, status.st_mtime_ns)
    return listed


def describe_changes(before, after, home):
    """Give {"PATH: ASPECT": value} for each file that was added, changed or removed."""
    described = {}
    for path in sorted({*before, *after}):
        if before.get(path) == after.get(path):
            continue
        aspects = _describe(path, home) if path in after else {"file": "removed"}
        name = _normalise(str(path.relative_to(home)), home)
        described |= {f"{name}: {aspect}": value for aspect, value in aspects.items()}
    return described


def _describe(path, home):
    if path.is_symlink():
        return {"link": _normalise(os.readlink(path), home)}
    aspects = {"file": "executable" if path.stat().st_mode & stat.S_IXUSR else "present"}
    # Byte code holds its source's time and folder, and uv's note holds the source tree's time.
    if path.suffix == ".pyc" or path.name == "uv_cache.json":
        return aspects
    content = path.read_bytes()
    if content.startswith(b"\x7fELF"):
        return aspects | _describe_binary(path, home)
    if path.name == "RECORD":
        return aspects | {"entries": _describe_record(path, home)}
    if path.name.endswith(".cyclonedx.json"):  # it has a random serial number and a time
        listed = json.loads(content)["components"]
        return aspects | {"components": sorted(f"{c['name']} {c['version']}" for c in listed)}
    text = _normalise(content.decode("latin-1"), home)
    if len(text) > _LONGEST_TEXT_KEPT:
        return aspects | {"content": hashlib.sha256(text.encode()).hexdigest()}
    return aspects | {"content": text.splitlines(keepends=True)}


def _normalise(text, home):
    return text.replace(str(home), "HOME")


def _describe_record(path, home):
    """A hash differs where its file does, so what is compared is whether it is right."""
    entries = []
    for name, recorded, _ in csv.reader(path.read_text().splitlines()):
        file = path.parent.parent / name
        if not file.exists():
            verdict = "missing"
        elif not recorded:
            verdict = "no hash"
        else:
            digest = base64.urlsafe_b64encode(hashlib.sha256(file.read_bytes()).digest())
            is_right = recorded == f"sha256={digest.decode().rstrip('=')}"
            verdict = "right hash" if is_right else "wrong hash"
        entries.append(f"{_normalise(name, home)} ({verdict})")
    return sorted(entries)


def _describe_binary(path, home):
    """A binary's bytes hold its temporary build folder, in debug information and `__FILE__`."""
    with path.open("rb") as file:
        elf = ELFFile(file)
        aspects = {name: [] for name in _DYNAMIC_TAGS.values()}
        for section in elf.iter_sections("SHT_DYNAMIC"):
            for tag in section.iter_tags():
                if name := _DYNAMIC_TAGS.get(tag["d_tag"]):
                    aspects[name].append(_normalise(getattr(tag, name), home))
        aspects["symbols"] = sorted(
            f"{symbol.name} ({_symbol_size(symbol)})"
            for section in elf.iter_sections("SHT_DYNSYM")
            for symbol in section.iter_symbols()
        )
        sections = {section.name: section["sh_size"] for section in elf.iter_sections()}
    aspects["code size"] = sum(size for name, size in sections.items() if re.match(r"\.text", name))
    aspects["debug information"] = ".debug_info" in sections
    return aspects


def _symbol_size(symbol):
    return "undefined" if symbol["st_shndx"] == "SHN_UNDEF" else f"{symbol['st_size']} bytes"
