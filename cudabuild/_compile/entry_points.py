"""The command that starts one of our own helper processes."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import Literal

RUNTIME_FOLDER = Path(__file__).resolve().parent.parent / "_runtime"


def helper_command(role: Literal["worker", "task"]) -> list[str]:
    return [os.path.realpath(sys.executable), "-IS", str(RUNTIME_FOLDER), role]
