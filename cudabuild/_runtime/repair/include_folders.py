"""Include folders that a setup.py names relative to itself.

Before torch 1.5 the compiler ran beside setup.py. ninja runs it in the build folder.
"""

from __future__ import annotations

import os
import re

from ..rewrite.unit import Unit

LESSON = "relative-includes"
MISSES_A_HEADER = re.compile(r"No such file or directory|file not found|cannot open source file")


def misplaced(unit: Unit) -> dict[str, str]:
    """Give the real place of each that is not there, but is beside the nearest setup.py."""
    lost = [one for one in unit.include_dirs if not (os.path.isabs(one) or os.path.isdir(one))]
    if not (lost and unit.uses_torch):
        return {}
    top = os.path.dirname(os.path.abspath(unit.source))
    while not os.path.isfile(f"{top}/setup.py"):
        if top == "/":
            return {}
        top = os.path.dirname(top)
    places = {folder: os.path.normpath(f"{top}/{folder}") for folder in lost}
    return {folder: place for folder, place in places.items() if os.path.isdir(place)}
