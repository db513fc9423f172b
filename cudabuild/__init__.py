"""Build CUDA extensions from the loaded modules."""

from __future__ import annotations

import gc
from collections.abc import Sequence

__version__ = "0.2.0"
__all__ = ["__version__", "activate", "main"]


def main(argv: Sequence[str] | None = None) -> int:
    """Run the `cudabuild` command and give its exit status. It may replace this process."""
    gc.disable()  # importing makes many objects and no garbage
    from ._cli.main import run

    gc.freeze()
    gc.enable()

    return run(argv)


def activate(**settings: object) -> None:
    """Give this process what `cudabuild python` would, before or after `import torch`.

    Takes the settings by name, as in `activate(arch="90", lineinfo=True)`, and `quiet` and
    `verbose`. Raises TypeError for an unknown name, and RuntimeError where the command would stop.
    """
    from ._cli import activate

    activate.activate(settings)
