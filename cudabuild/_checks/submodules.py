"""Git submodules that a clone has left empty."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from pathlib import Path

from .._core.files import read_start
from .._core.finding import ERROR, WARNING, Finding
from .._core.fix import Fix
from .._core.process import Environ, path_entries
from .._package.repairs import code_files

_BUILD_FILES = ("setup.py", "pyproject.toml", "CMakeLists.txt", "Makefile", "meson.build")


def check_submodules(folder: Path, environ: Environ) -> Iterator[Finding]:
    """An error only where the build is sure to miss a header of it."""
    folder = folder.resolve()
    top = next((one for one in (folder, *folder.parents) if (one / ".git").exists()), None)
    if top is None:
        return
    listed = re.findall(r"(?m)^\s*path\s*=\s*\"?(.+?)\"?\s*$", read_start(top / ".gitmodules"))
    empty = [top / path for path in listed if _is_empty(top / path)]
    scripts = "".join(read_start(folder / name) for name in _BUILD_FILES) if empty else ""
    if re.search(r"submodule\W+update", scripts):  # the build fetches them itself
        return
    for submodule in empty:
        relative = os.path.relpath(submodule, folder)
        if not re.search(r"\W+".join(map(re.escape, Path(relative).parts)), scripts):
            continue
        header = _header_only_it_has(folder, submodule.name, environ)
        needs = f", and the sources include {header}" if header else ""
        fix = Fix.run("git", "-C", str(top), "submodule", "update", "--init", "--recursive")
        message = f"the git submodule {relative} is empty{needs}"
        yield Finding("empty-submodule", ERROR if header else WARNING, message, fix)


def _is_empty(folder: Path) -> bool:
    return not folder.is_dir() or not any(folder.iterdir())


def _header_only_it_has(folder: Path, name: str, environ: Environ) -> str:
    elsewhere = ["/usr/include", "/usr/local/include", f"{environ.get('CONDA_PREFIX')}/include"]
    elsewhere += [*path_entries("CPATH", environ), *path_entries("CPLUS_INCLUDE_PATH", environ)]
    include = re.compile(rf"(?mi)^#\s*include\s*[<\"]({re.escape(name)}/[^>\"]+)")
    files = dict(code_files(folder))
    for text in files.values():
        match = include.search(text)
        before = text[: match.start()] if match else ""
        is_conditional = len(re.findall(r"#\s*if(?!ndef)", before)) > before.count("#endif")
        if match and not is_conditional:
            is_in_tree = any(str(path).endswith(f"/{match[1]}") for path in files)
            if not (is_in_tree or any(os.path.exists(f"{one}/{match[1]}") for one in elsewhere)):
                return match[1]
    return ""
