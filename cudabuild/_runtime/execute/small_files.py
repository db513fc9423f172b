"""Stop storing the compiles that are quicker than that, in a build that has many of them."""

from __future__ import annotations

import os

_QUICK_SECONDS = 0.05  # of CPU: storing a small file takes half of this, and so does a hit
_FEW = 20  # these are stored all the same, since that costs next to nothing
_COUNTER = "quick-compiles"  # in the session's folder: a byte for each


def is_worth_storing(cpu_seconds: float, session: str) -> bool:
    """Count the compile if it was quick."""
    if cpu_seconds >= _QUICK_SECONDS or not session:
        return True
    try:
        with open(os.path.join(session, _COUNTER), "ab", buffering=0) as counter:
            counter.write(b".")
            return counter.tell() <= _FEW
    except OSError:  # the parent is gone, or its disk is full
        return True
