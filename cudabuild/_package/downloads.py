"""Fetch the repositories and archives that a build would get from the network by itself."""

from __future__ import annotations

import os
import re
import shutil
import tarfile
import urllib.request
from collections.abc import Callable, Sequence
from pathlib import Path
from urllib.parse import urlsplit

from .._core.errors import UserError
from .._core.process import Environ, run_and_capture
from .._core.storage import digest
from .._core.versions import Version, format_version
from .._frontends.installer import SLOW_SECONDS
from .._host.system import MACHINE
from .recipes import Recipe

_NEEDS_NETWORK = "submit from a node with a network"


class Downloads:
    """`given_urls`: as the user wrote them, with the credentials that pip's report leaves out."""

    def __init__(
        self, folder: Path, given_urls: Sequence[str], environ: Environ, say: Callable[[str], None]
    ) -> None:
        self._folder = folder
        self._given_urls = [url.removeprefix("git+") for url in given_urls]
        self._environ = environ
        self._say = say
        self._mirrors: dict[str, Path] = {}
        self._variables: dict[str, str] = {}

    def fetch_for(self, recipe: Recipe, cuda: Version) -> None:
        for entry in recipe.downloads:
            if "cuda" in entry and format_version(cuda) not in entry["cuda"]:
                continue
            if "git" in entry:
                self.mirror(entry["git"])
                continue
            variable, _, below = entry["into"].partition("/")
            base = self._environ.get(variable) or str(self._folder / "downloads")
            self._variables[variable] = base
            _unpack(entry["url"].format(machine=MACHINE), Path(base, below))

    def mirror(self, url: str, commit: str = "HEAD") -> None:
        """Copy a repository and its submodules, for git to use in their place."""
        url = self._with_credentials(url)
        if url not in self._mirrors:
            self._say(f"fetching {url}")
            self._mirrors[url] = self._folder / "git" / f"{digest(url)[:12]}.git"
            self._git("clone", "--quiet", "--mirror", "--", url, self._mirrors[url])
            # The address may hold a token.
            self._git("-C", self._mirrors[url], "config", "--unset", "remote.origin.url")
        for address, pinned in self._submodules(self._mirrors[url], commit):
            self.mirror(_absolute_address(address, url), pinned)

    def _with_credentials(self, url: str) -> str:
        path = urlsplit(url).path
        for given in self._given_urls:
            if "@" in urlsplit(given).netloc and path in given:
                return given[: given.index(path) + len(path)]
        return url

    def _submodules(self, mirror: Path, commit: str) -> list[tuple[str, str]]:
        """Give each one's address and commit."""
        question = ["git", "-C", str(mirror), "config", "--blob", f"{commit}:.gitmodules", "--list"]
        listing = run_and_capture(question, self._environ).stdout
        paths = dict(re.findall(r"^submodule\.(.+?)\.path=(.*)", listing, re.MULTILINE))
        found = []
        for name, address in re.findall(r"^submodule\.(.+?)\.url=(.*)", listing, re.MULTILINE):
            entry = self._git("-C", mirror, "ls-tree", commit, "--", paths.get(name, name)).split()
            if entry[1:2] == ["commit"]:
                found.append((address, entry[2]))
        return found

    def _git(self, *words: str | Path) -> str:
        result = run_and_capture(["git", *words], self._environ, SLOW_SECONDS)
        if result.status:
            raise UserError(f"git failed: {result.stderr.strip()}", _NEEDS_NETWORK, 1)
        return result.stdout

    def variables(self) -> dict[str, str]:
        """Give those that lead the job to what was fetched."""
        variables = dict(self._variables)
        if not self._mirrors:
            return variables
        pairs = [(f"url.file://{path}.insteadOf", url) for url, path in self._mirrors.items()]
        pairs.append(("protocol.file.allow", "always"))
        first = int(self._environ.get("GIT_CONFIG_COUNT") or 0)
        variables["GIT_CONFIG_COUNT"] = str(first + len(pairs))
        for index, (key, value) in enumerate(pairs, first):
            variables |= {f"GIT_CONFIG_KEY_{index}": key, f"GIT_CONFIG_VALUE_{index}": value}
        return variables


def _absolute_address(address: str, parent: str) -> str:
    if not address.startswith(("./", "../")):
        return address
    parts = parent.rstrip("/").split("/")
    for part in address.split("/"):
        if part == "..":
            parts.pop()
        elif part != ".":
            parts.append(part)
    return "/".join(parts)


def _unpack(url: str, folder: Path) -> None:
    marker = folder / f".{digest(url)[:12]}"
    if marker.exists():
        return
    try:
        folder.mkdir(parents=True, exist_ok=True)
        archive = folder / os.path.basename(urlsplit(url).path)
        with urllib.request.urlopen(url, timeout=60) as response, archive.open("wb") as file:
            shutil.copyfileobj(response, file)
        if tarfile.is_tarfile(archive):
            with tarfile.open(archive) as content:
                content.extraction_filter = getattr(tarfile, "data_filter", None)
                content.extractall(folder)
            archive.unlink()
        marker.touch()
    except (OSError, tarfile.TarError) as error:
        raise UserError(f"cannot fetch {url}: {error}", _NEEDS_NETWORK, 1) from None
