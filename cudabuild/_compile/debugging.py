"""Which compiles the settings for writing kernels reach."""

from __future__ import annotations

from .._core.settings import Settings
from .._runtime.protocol import ShimSettings


def debug_info(settings: Settings) -> str:
    """Name the setting that holds: code for a debugger has line numbers too."""
    return "debug" if settings.debug else "lineinfo" if settings.lineinfo else ""


def for_ordinary_package(shim: ShimSettings) -> ShimSettings:
    """The installer caches such a wheel, and would serve the slow code to every later install."""
    return shim.replace(debug_info="", compile_commands=False)
