"""A view of pip's or uv's cache that has its downloads, but none of the wheels that it built.

Those are keyed by source alone, so one would be reused under any other torch or toolkit.
"""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from .._config import home
from .._survey.command import INSTALLERS
from .._survey.programs import ask
from .._survey.situation import Situation
from .._textfile import peek
from .installer import uses_uv

_BUILT_BY_UV = re.compile(r"(sdists|built-wheels|builds|git)-v\d+|\.(tmp|cudabuild).*")
_PIP_SETTING = re.compile(r"^(no[-_])?cache[-_]dir *[=:] *(.*)", re.MULTILINE)


@contextlib.contextmanager
def without_builds(situation: Situation, scratch: Path) -> Iterator[dict[str, str]]:
    """Gives the variable that points the installer at the view; none if it uses no cache."""
    command = situation.command
    is_off = situation.request.has("--no-cache-dir", "--no-cache", "-n")
    if command.kind not in INSTALLERS or command.verb == "build" or is_off:
        yield {}
    elif uses_uv(command):
        with _for_uv(situation, scratch) as view:
            yield {"UV_CACHE_DIR": str(view)}
    elif real := _cache_of_pip(situation):
        _link(scratch / "cache", real, ["http", "http-v2"])
        yield {"PIP_CACHE_DIR": str(scratch / "cache")}
    else:
        yield {}


def redirect(argv: Sequence[str], variables: dict[str, str]) -> list[str]:
    """A --cache-dir would override the variable, and pip's --isolated would ignore it."""
    words = list(argv)
    for view in variables.values():
        for index, word in enumerate(argv):
            if word.startswith("--cache-dir="):
                words[index] = f"--cache-dir={view}"
            elif word == "--cache-dir":
                words[index + 1 : index + 2] = [view]
        words += [f"--cache-dir={view}"] * ("--isolated" in argv and "PIP_CACHE_DIR" in variables)
    return words


def _cache_of_pip(situation: Situation) -> Path | None:
    """Read from its files, since asking pip would take a third of a second."""
    environ, user = situation.environ, home(situation.environ)
    config_home = environ.get("XDG_CONFIG_HOME") or user / ".config"
    folders: list[Path | str] = ["/etc/xdg/pip", "/etc", user / ".pip", f"{config_home}/pip"]
    folders += [situation.target.prefix] if situation.target else []
    files = [*(Path(f, "pip.conf") for f in folders), Path(environ.get("PIP_CONFIG_FILE", ""))]
    settings = [entry for file in files for entry in _PIP_SETTING.findall(peek(file))]
    if environ.get("PIP_NO_CACHE_DIR") or any(is_off for is_off, _ in settings):
        return None
    default = Path(environ.get("XDG_CACHE_HOME") or user / ".cache", "pip")
    named = [*(value.strip() for _, value in settings), environ.get("PIP_CACHE_DIR", "")]
    chosen = [default, *filter(None, named), *situation.request.values("--cache-dir")][-1]
    return Path(os.path.expanduser(chosen)).absolute()


@contextlib.contextmanager
def _for_uv(situation: Situation, scratch: Path) -> Iterator[Path]:
    named = situation.request.values("--cache-dir")
    asked = ask([situation.command.argv[0], "cache", "dir"], situation.environ).out.strip()
    real = Path(named[-1] if named else asked or scratch / "cache").absolute()
    real.mkdir(parents=True, exist_ok=True)
    # Inside the real one, since uv renames files from its cache's top into the linked folders.
    view = Path(tempfile.mkdtemp(prefix=".cudabuild-", dir=real))
    shared = [name for name in os.listdir(real) if not _BUILT_BY_UV.fullmatch(name)]
    _link(view, real, shared + [str(path.relative_to(real)) for path in real.glob("git-v*/db")])
    try:
        yield view
    finally:
        for entry in view.iterdir():
            if _BUILT_BY_UV.fullmatch(entry.name):
                shutil.rmtree(entry, ignore_errors=True)
            elif not entry.is_symlink():  # a kind of download that the real cache lacked
                with contextlib.suppress(OSError):
                    entry.rename(real / entry.name)
                    entry.symlink_to(real / entry.name)
        modes = [situation.environ.get("UV_LINK_MODE"), *situation.request.values("--link-mode")]
        if "symlink" not in modes:  # else installed files lead through the view
            shutil.rmtree(view, ignore_errors=True)


def _link(view: Path, real: Path, names: list[str]) -> None:
    for name in names:
        with contextlib.suppress(OSError):
            if not (real / name).exists():
                (real / name).mkdir(parents=True)
            (view / name).parent.mkdir(exist_ok=True)
            (view / name).symlink_to(real / name)
