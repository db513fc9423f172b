"""The modules that a site offers.

Lmod is asked by `module spider`, which reads the site's spider cache. Its `spider` program would
give JSON, but that is what builds the cache: it runs every modulefile each time.
"""

from __future__ import annotations

import logging
import os
import re
from collections.abc import Sequence

from .._core.process import TIMED_OUT, Environ, path_entries
from .modules import find_system

_log = logging.getLogger(__name__)
_MOST_SECONDS = 20
_HEADER = re.compile(r"^-{10,}\n  \S+: (\S+).*\n-{10,}$", re.MULTILINE)
_ROUTES = re.compile(
    r"^ +(?:You will need to load|Additional variants of).*\n+((?: {6}\S.*\n)+)", re.MULTILINE
)

Route = tuple[str, ...]  # the modules to load first


class Catalog:
    """Asks each question once, and none again after it has gone unanswered."""

    def __init__(self) -> None:
        self.fault = ""  # why a list may lack modules
        self._answers: dict[tuple[str, ...], str] = {}
        self._failed: set[str] = set()

    def available(self, environ: Environ) -> list[str]:
        """Give the modules that can be loaded now."""
        return _names(self._ask("avail", ["-t", "avail"], environ))

    def in_hierarchy(self, environ: Environ) -> list[str]:
        """Only Lmod's spider also sees those that are hidden until their parents are loaded."""
        system = find_system(environ)
        is_lmod = system is not None and system.is_lmod
        return _names(self._ask("spider", ["-t", "spider"], environ)) if is_lmod else []

    def routes(self, names: Sequence[str], environ: Environ) -> dict[str, list[Route]]:
        """Give the ways to each of these modules of the hierarchy. One way is enough."""
        pieces = _HEADER.split(self._ask("spider", ["spider", *names], environ))
        found: dict[str, list[Route]] = {}
        for name, text in zip(pieces[1::2], pieces[2::2]):
            text = text.partition("\n    Help:\n")[0]
            lines = [line for block in _ROUTES.findall(text) for line in block.splitlines()]
            # A package inside a module (an "extension") is listed too, but has no way to it.
            direct: list[Route] = [()] if "can be loaded directly" in text else []
            found[name] = [*direct, *(tuple(line.split()) for line in lines)]
        return found

    def prerequisites(self, name: str, environ: Environ) -> list[str]:
        """What a modulefile demands with `prereq`: the first choice of each demand."""
        shown = self._ask("show", ["show", name], environ)
        return re.findall(r"^\s*prereq(?:_any)?[\s(\"]+([\w./+-]+)", shown, re.MULTILINE)

    def _ask(self, verb: str, words: list[str], environ: Environ) -> str:
        system, key = find_system(environ), (environ.get("MODULEPATH", ""), *words)
        has_modules = any(map(os.path.isdir, path_entries("MODULEPATH", environ)))
        if system and has_modules and key not in self._answers and verb not in self._failed:
            status, _, said = system.run(words, {**environ, "LMOD_LANG": "en"}, _MOST_SECONDS)
            self._answers[key] = said
            if status == TIMED_OUT or (status and "-t" in words):
                self._answers[key] = ""
                self._failed.add(verb)
                how = f"gave no answer in {_MOST_SECONDS} s" if status == TIMED_OUT else "failed"
                self.fault = f"`module {verb}` {how}"
                _log.warning("%s, so a module that fits may be overlooked", self.fault)
        return self._answers.get(key, "")


def _names(listing: str) -> list[str]:
    names = [re.split(r"[\s(<]", line.strip())[0] for line in listing.splitlines()]
    return [name for name in dict.fromkeys(names) if re.fullmatch(r"\w(.*[^:/])?", name)]
