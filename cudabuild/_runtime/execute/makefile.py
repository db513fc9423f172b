"""What a makefile's text says, as far as can be told without running it."""

from __future__ import annotations

import os
import re

_NAMES = ("GNUmakefile", "makefile", "Makefile")
_MOST_BYTES = 1 << 20
_RULE = r"(?m)^([^\s#:=][^#:=\n]*):(?!=).*\n((?:\t.*\n?)+)"
_COMPILES = r"(?i)\bnvcc\b|\$[({](CC|CXX|CUDACXX|COMPILE[\w.]*)[)}]"
_CHOOSES_COMPILER = r"\$[({]origin +(CC|CXX)[)}].*\n(?:.*\n){0,3}?\s*\1\s*:*=[ \t]*(\S.*)"
_USUAL_COMPILERS = ("cc", "gcc", "c++", "g++")


def read(folder: str, names: list[str]) -> str:
    """Give the text of the makefiles among a folder's `names`."""
    texts = []
    for name in names:
        if name in _NAMES or name.endswith(".mk"):
            try:
                with open(os.path.join(folder, name), errors="replace") as file:
                    texts.append(file.read(_MOST_BYTES))
            except OSError:  # make will say so itself
                continue
    return "\n".join(texts).replace("\\\n", " ")


def stamp_names(text: str) -> set[str]:
    """Give the names of the targets whose recipes compile, and then only touch them."""
    if "touch" not in text:
        return set()
    return {
        os.path.basename(target)
        for targets, recipe in re.findall(_RULE, text)
        if re.search(r"\btouch\b", recipe) and re.search(_COMPILES, recipe)
        for target in targets.split()
    }


def own_default_compilers(text: str) -> set[str]:
    """Give those of CC and CXX for which it has a choice of its own, unless they are exported."""
    if "origin" not in text:
        return set()
    chosen = re.findall(_CHOOSES_COMPILER, text)
    return {name for name, value in chosen if value.strip() not in _USUAL_COMPILERS}
