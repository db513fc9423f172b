"""Faults of the thing to be built."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path

from .._core.files import files_in, read_start
from .._core.finding import ERROR, Finding
from .._core.fix import Fix
from .._core.process import Environ, path_entries
from .._frontends.request import Request
from .._package.subjects import Subjects
from .._toolchain.model import Toolchain
from .fixes import get_nccl_net_header


def check_wrong_package(
    subjects: Subjects, request: Request, argv: tuple[str, ...]
) -> Iterator[Finding]:
    for recipe in (subject.recipe for subject in subjects if subject.recipe):
        item = next(filter(None, map(request.named, (recipe.name, *recipe.aliases))), None)
        if item and recipe.source and request.uses_index and not item.location:
            message = f"the package index does not have this {recipe.name}; its source is in git"
            if recipe.markers:
                message += " (the index's package of that name is unrelated)"
            fix = _from_source(argv, item.text, recipe.source)
            yield Finding("wrong-package", ERROR, message, fix)


def _from_source(argv: tuple[str, ...], requirement: str, source: str) -> Fix:
    if requirement not in argv:
        return Fix.advice(f"in the requirements file, write {source} in place of {requirement}")
    return Fix.again(command=[source if word == requirement else word for word in argv])


def _needs_nccl_net(script: Path) -> bool:
    """aws-ofi-nccl up to 1.4 includes it without looking for it, and fails only in make."""
    text = read_start(script)
    if re.search(r"(check_header\w*|for ac_header in) .*\bnccl_net\.h", text):
        return True
    headers = script.parent.glob("include/*.h") if "--with-nccl" in text else ()
    return any(
        re.search(r"#\s*include\s*[<\"]nccl_net\.h", read_start(header)) for header in headers
    )


def check_nccl_net_header(
    request: Request, toolchain: Toolchain, environ: Environ
) -> Iterator[Finding]:
    script, nccl = request.configure_script, toolchain.components.get("nccl")
    if script is None or not _needs_nccl_net(script):
        return
    listed = [*path_entries("CPATH", environ), *re.findall(r"-I(\S+)", environ.get("CPPFLAGS", ""))]
    folders = [*request.include_folders, *map(Path, listed)]
    if "nccl" in request.given_roots:
        folders.append(Path(request.given_roots["nccl"], "include"))
    elif nccl:
        folders.append(nccl.include)
    if any((folder / "nccl_net.h").exists() for folder in folders):
        return
    if not any(path.name == "nccl_net.h" for path in files_in(script.parent)):
        message = "this version needs nccl_net.h, which only NCCL's source tree has"
        fix = get_nccl_net_header(Path.cwd(), environ)
        yield Finding("nccl-net-missing", ERROR, message, fix)
