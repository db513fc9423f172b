"""What an install command asks for, from its arguments and requirement files.

This only looks ahead. pip or uv reads the same files itself and has the last word.
"""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from .._model import Environ
from .._recipes import canonical
from .._textfile import read_text

_INDEX_WITH_VALUE = frozenset(
    "-i --index-url --extra-index-url -f --find-links --trusted-host --cert --client-cert --proxy"
    " --timeout --retries --keyring-provider --index --default-index --index-strategy"
    " --allow-insecure-host --torch-backend --config-file --exclude-newer --uploaded-prior-to"
    " --prerelease".split()
)
_INDEX_SWITCHES = frozenset(
    "--no-index --pre --offline --native-tls --system-certs --no-config --isolated".split()
)
TAKES_VALUE = _INDEX_WITH_VALUE | frozenset(
    "-r --requirement --requirements -c --constraint --constraints -e --editable -t --target"
    " --platform --python-version --implementation --abi --root --prefix --src --upgrade-strategy"
    " -C --config-settings --config-setting --global-option --build-option --install-option --hash"
    " --progress-bar --root-user-action --report --group --no-binary --only-binary --python -p"
    " --log --exists-action --cache-dir --use-feature --use-deprecated --resume-retries -w"
    " --wheel-dir -d --dest -b --build-constraint --build-constraints --requirements-from-script"
    " --all-releases --only-final --refresh-package --override --overrides --excludes --extra"
    " --python-platform --output-format -P --upgrade-package --upgrade-group --resolution"
    " --prerelease-package --fork-strategy --exclude-newer-package --no-sources-package"
    " --reinstall-package --link-mode --config-settings-package --no-build-isolation-package"
    " --color --directory --project --no-extra --no-group --only-group --no-editable-package"
    " --no-install-package --package --no-build-package --no-binary-package --env-file --with"
    " --with-editable --with-requirements --marker --optional --bounds --rev --tag --branch"
    " -o --out-dir --outdir".split()
)
_NAME = re.compile(
    r"([A-Za-z0-9][\w.-]*)\s*(?:\[([^\]]*)\])?\s*(?:@\s*(\S+)|([<>=!~(][^;]*))?\s*(;.*)?"
)
_ARCHIVE = re.compile(r"(.+?)-\d[^/]*\.(?:whl|tar\.\w+|tgz|zip)")


class Wanted(NamedTuple):
    text: str
    name: str  # canonical; empty where only a build can tell
    extras: tuple[str, ...] = ()
    specifier: str = ""
    location: str = ""  # a path or URL
    hashes: tuple[str, ...] = ()
    has_marker: bool = False

    @property
    def folder(self) -> Path | None:
        is_url = self.location.startswith("file:")
        path = unquote(urlsplit(self.location).path) if is_url else self.location
        return Path(os.path.abspath(path)) if path and os.path.isdir(path) else None


@dataclass
class Request:
    wanted: list[Wanted] = field(default_factory=list)
    index_options: list[str] = field(default_factory=list)  # where packages come from
    options: list[tuple[str, str]] = field(default_factory=list)
    files: list[Path] = field(default_factory=list)

    def has(self, *names: str) -> bool:
        return any(name in names for name, _ in self.options)

    def values(self, *names: str) -> list[str]:
        return [value for name, value in self.options if name in names]

    def named(self, name: str) -> Wanted | None:
        return next((item for item in self.wanted if item.name == name), None)


def split_options(words: Sequence[str]) -> Iterator[tuple[str, str, list[str]]]:
    """(option, value, words as written); the option is empty for a plain argument."""
    position = 0
    while position < len(words):
        word = words[position]
        name, equals, value = word.partition("=")
        short = re.fullmatch(r"-[UvqI]*([A-Za-z])(.*)", word, re.DOTALL)
        if short and f"-{short[1]}" in TAKES_VALUE:
            name, value = f"-{short[1]}", short[2].removeprefix("=")
            equals = "=" if value else ""
        if not word.startswith("-"):
            entry = "", word, [word]
        elif name in TAKES_VALUE and not equals:
            pair = list(words[position : position + 2])
            entry = name, "".join(pair[1:]), pair
        else:
            entry = name, value, [word]
        yield entry
        position += len(entry[2])


def read_request(words: Sequence[str], environ: Environ, all_files: bool = False) -> Request:
    """`all_files`: plain arguments are requirement files, as in `uv pip sync`."""
    request = Request()
    for name, value, _ in split_options(words):
        _take("-r" if all_files and not name else name, value, Path(), request, environ)
    return request


def _take(name: str, value: str, folder: Path, request: Request, environ: Environ) -> None:
    if name in ("", "-e", "--editable"):
        request.wanted.append(parse_wanted(value))
        return
    request.options.append((name, value))
    if name in ("-r", "--requirement", "--requirements"):
        _read_file(folder / value, request, environ)
    elif name in _INDEX_SWITCHES:
        request.index_options.append(name)
    elif name in _INDEX_WITH_VALUE:
        # Builds run in other folders, so a relative path must be made absolute.
        is_path = name in ("-f", "--find-links", "--cert", "--config-file")
        paths = [path for path in (folder / value, Path(value)) if is_path and os.path.exists(path)]
        request.index_options += [name, os.path.abspath(paths[0]) if paths else value]


def logical_lines(path: Path, environ: Environ) -> list[str]:
    text = re.sub(r"(?m)(^|\s)#.*", "", read_text(path)).replace("\\\n", "")
    text = re.sub(r"\$\{([A-Z0-9_]+)\}", lambda match: environ.get(match[1], match[0]), text)
    return [line.strip() for line in text.split("\n") if line.strip()]


def _read_file(path: Path, request: Request, environ: Environ) -> None:
    # A pipe can be read once only, and that turn is the installer's.
    if not os.path.isfile(path) or path.suffix == ".toml" or path.resolve() in request.files:
        return
    request.files.append(path.resolve())
    for line in logical_lines(path, environ):
        requirement, *rest = re.split(r"(?:^|\s)(?=--?[A-Za-z])", line, maxsplit=1)
        try:
            options = list(split_options(shlex.split("".join(rest))))
        except ValueError:
            options = []
        if requirement:
            hashes = tuple(value for name, value, _ in options if name == "--hash")
            request.wanted.append(parse_wanted(requirement)._replace(hashes=hashes))
        for name, value, _ in options if not requirement else []:
            _take(name, value, path.parent, request, environ)


def parse_wanted(text: str) -> Wanted:
    text = text.strip()
    match = _NAME.fullmatch(text)
    if match and not _ARCHIVE.fullmatch(match[1]):
        extras = tuple(re.findall(r"[\w.-]+", match[2] or ""))
        specifier, location = (match[4] or "").strip(" ()"), match[3] or ""
        return Wanted(text, canonical(match[1]), extras, specifier, location, (), bool(match[5]))
    location, listed = re.fullmatch(r"(.*?)(?:\[([^\]]*)\])?", text, re.DOTALL).groups()  # type: ignore[union-attr]
    named = re.search(r"[#&]egg=([\w.-]+)", text) or _ARCHIVE.fullmatch(
        os.path.basename(location.partition("#")[0])
    )
    extras = tuple(re.findall(r"[\w.-]+", listed or ""))
    return Wanted(text, canonical(named[1]) if named else "", extras, "", location)
