"""Where this installation is, and the commands that start its parts."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import Literal

PACKAGE_FOLDER = Path(__file__).parent.parent
RUNTIME_FOLDER = PACKAGE_FOLDER.resolve() / "_runtime"


def cudabuild_command(python: str = sys.executable) -> list[str]:
    """-I: the user's PYTHONPATH and PYTHONHOME are for another Python than ours."""
    return [python, "-I", str(PACKAGE_FOLDER)]


def helper_command(role: Literal["worker", "task", "nvidia_smi"]) -> list[str]:
    return [os.path.realpath(sys.executable), "-IS", str(RUNTIME_FOLDER), role]
