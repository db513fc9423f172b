"""Build CUDA extensions from the loaded modules. The interface is the command line."""

from __future__ import annotations

import gc
from collections.abc import Sequence

__version__ = "0.2.0"
__all__ = ["__version__", "main"]


def main(argv: Sequence[str] | None = None) -> int:
    """Run the `cudabuild` command and give its exit status. It may replace this process."""
    gc.disable()  # importing makes many objects and no garbage
    from ._cli.main import run

    gc.freeze()
    gc.enable()

    return run(argv)
