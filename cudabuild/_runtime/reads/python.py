"""Note what this Python process reads."""

from __future__ import annotations

import os
import sys

from . import journal


def watch() -> None:
    journal.note(os.environ, journal.PROCESSES, sys.argv)
