"""Keep a view out of dependency files: views get pruned, and make stops at a missing header."""

from __future__ import annotations

import os


def name_real_headers(depfile: str, view: str) -> None:
    """Replace each link of the view in the file by its target. May raise OSError."""
    with open(depfile, "rb") as file:
        text = os.fsdecode(file.read())
    if view not in text:
        return
    import re

    def follow(match: re.Match[str]) -> str:
        try:
            target = os.readlink(match[0])
        except OSError:  # a folder of the view's own
            return match[0]
        return target.replace("$", "$$").replace(" ", "\\ ").replace("#", "\\#")

    # nvcc reaches its headers by way of libexec/..
    link = rf"{re.escape(view)}/[^\s:]*?include/+[^\s:/]+"
    with open(depfile, "wb") as rewritten:
        rewritten.write(os.fsencode(re.sub(link, follow, text)))
