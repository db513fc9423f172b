"""A view of pip's or uv's cache that has its downloads, but none of the wheels that it built.

Those are keyed by source alone, so one would be reused under any other torch or toolkit.
"""

from __future__ import annotations

import contextlib
import logging
import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from .._core.config import home
from .._core.files import read_start
from .._core.log import logging_errors
from .._core.process import Environ, run_and_capture
from .._host.python import TargetPython
from .options import Options

_log = logging.getLogger(__name__)
_BUILT_BY_UV = re.compile(r"(sdists|built-wheels|builds|git)-v\d+|\.(tmp|cudabuild).*")
_UNPACKED = (
    r"(/pip-(install|wheel|download)-[^/]+/[^/]+_[0-9a-f]{32}|/pip-req-build-[^/]+"
    r"|/sdists-v\d+/.*?/src|/git-v\d+/checkouts/[^/]+/[^/]+)(/|$)"
)


def is_unpacked_by_installer(folder: Path) -> bool:
    """Tell whether pip or uv unpacked or cloned this itself. Anything else is a working tree."""
    return re.search(_UNPACKED, str(folder)) is not None


class CacheView(NamedTuple):
    variable: str
    folder: Path

    def redirect(self, argv: Sequence[str]) -> list[str]:
        """A --cache-dir would override the variable, and pip's --isolated would ignore it."""
        words = list(argv)
        for index, word in enumerate(argv):
            if word.startswith("--cache-dir="):
                words[index] = f"--cache-dir={self.folder}"
            elif word == "--cache-dir":
                words[index + 1 : index + 2] = [str(self.folder)]
        if "--isolated" in argv and self.variable == "PIP_CACHE_DIR":
            words.append(f"--cache-dir={self.folder}")
        return words


@contextlib.contextmanager
def view_of_pip_cache(
    options: Options, python: TargetPython | None, environ: Environ, scratch: Path
) -> Iterator[CacheView | None]:
    real = _find_pip_cache(options, python, environ)
    if real:
        _link(scratch / "cache", real, ["http", "http-v2"])
    yield CacheView("PIP_CACHE_DIR", scratch / "cache") if real else None


def _find_pip_cache(options: Options, python: TargetPython | None, environ: Environ) -> Path | None:
    """Read pip's files, since asking pip would take a third of a second."""
    settings = _read_pip_settings(python, environ)
    if (
        options.has("--no-cache-dir")
        or environ.get("PIP_NO_CACHE_DIR")
        or "no-cache-dir" in settings
    ):
        return None
    default = Path(environ.get("XDG_CACHE_HOME") or home(environ) / ".cache", "pip")
    named = options.last("--cache-dir") or environ.get("PIP_CACHE_DIR") or settings.get("cache-dir")
    return Path(os.path.expanduser(named or default)).absolute()


def _read_pip_settings(python: TargetPython | None, environ: Environ) -> dict[str, str]:
    user = home(environ)
    config_home = Path(environ.get("XDG_CONFIG_HOME") or user / ".config")
    folders = [Path("/etc/xdg/pip"), Path("/etc"), user / ".pip", config_home / "pip"]
    if python:
        folders.append(python.prefix)
    files = [*(folder / "pip.conf" for folder in folders), Path(environ.get("PIP_CONFIG_FILE", ""))]
    settings: dict[str, str] = {}
    for text in (text for text in map(read_start, files) if "cache" in text):
        import configparser

        parser = configparser.RawConfigParser(strict=False)
        with logging_errors(_log, "reading a pip.conf", configparser.Error):
            parser.read_string(text)
        for section in filter(parser.has_section, ("global", "install", "wheel", "download")):
            settings |= {key.replace("_", "-"): value for key, value in parser.items(section)}
    return settings


@contextlib.contextmanager
def view_of_uv_cache(
    uv: Sequence[str], options: Options, environ: Environ, scratch: Path
) -> Iterator[CacheView | None]:
    if options.has("--no-cache-dir"):
        yield None
        return
    named = options.last("--cache-dir") or run_and_capture([*uv, "cache", "dir"], environ).stdout
    real = Path(named.strip() or scratch / "cache").absolute()
    real.mkdir(parents=True, exist_ok=True)
    # Inside the real one, since uv renames files from its cache's top into the linked folders.
    view = Path(tempfile.mkdtemp(prefix=".cudabuild-", dir=real))
    shared = [name for name in os.listdir(real) if not _BUILT_BY_UV.fullmatch(name)]
    _link(view, real, shared + [str(path.relative_to(real)) for path in real.glob("git-v*/db")])
    try:
        yield CacheView("UV_CACHE_DIR", view)
    finally:
        _keep_only_downloads(view, real)
        link_mode = options.last("--link-mode") or environ.get("UV_LINK_MODE")
        if link_mode != "symlink":  # else installed files lead through the view
            shutil.rmtree(view, ignore_errors=True)


def _keep_only_downloads(view: Path, real: Path) -> None:
    for entry in view.iterdir():
        if _BUILT_BY_UV.fullmatch(entry.name):
            shutil.rmtree(entry, ignore_errors=True)
        elif not entry.is_symlink():  # a kind of download that the real cache lacked
            with logging_errors(_log, f"moving {entry.name} into uv's cache", OSError):
                entry.rename(real / entry.name)
                entry.symlink_to(real / entry.name)


def _link(view: Path, real: Path, names: Iterable[str]) -> None:
    for name in names:
        with logging_errors(_log, f"linking {name} of the installer's cache", OSError):
            if not (real / name).exists():
                (real / name).mkdir(parents=True)
            (view / name).parent.mkdir(exist_ok=True)
            (view / name).symlink_to(real / name)
