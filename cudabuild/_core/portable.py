"""This installation as one folder, from which another Python, such as a container's, can run it."""

from __future__ import annotations

import contextlib
import sys
from importlib.util import find_spec
from pathlib import Path

from .own_files import PACKAGE_FOLDER
from .storage import digest

_LIBRARIES = ("ninja", "packaging", "pip", "psutil", "elftools", "pyproject_hooks", "tomli")


def make_portable(state: Path) -> tuple[Path, list[Path]]:
    """Give the package's folder in it, and the places that its links lead to.

    Only what we need is linked: the rest of our environment could hide the other Python's own.
    """
    import ninja

    links = {"cudabuild": PACKAGE_FOLDER, "bin/ninja": Path(ninja.BIN_DIR, "ninja")}
    if Path(sys.prefix, "etc/cudabuild").is_dir():
        links["etc"] = Path(sys.prefix, "etc")
    for spec in map(find_spec, _LIBRARIES):
        if spec and spec.origin:
            folder = Path(spec.origin).parent
            links[spec.name] = folder
            links |= {part.name: part for part in folder.parent.glob("*__mypyc.*so")}  # tomli's
    links = {name: path.resolve() for name, path in links.items() if path.exists()}
    top = state / "portable" / digest(links)[:12]
    for name, target in links.items():
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        with contextlib.suppress(FileExistsError):
            (top / name).symlink_to(target)
    prefix = Path(sys.prefix).resolve()
    is_own = sys.prefix != sys.base_prefix  # else it may be /usr, which the container needs
    places = [prefix if is_own and p.is_relative_to(prefix) else p for p in links.values()]
    return top / "cudabuild", places
