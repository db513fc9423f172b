"""Read the headers that gcc's -H prints among its diagnostics.

-MMD leaves the system's headers out, and gcc writes only one dependency file. A second run of the
preprocessor would cost seconds for each file that includes torch.
"""

from __future__ import annotations

import os

from .line import Line


def can_trace(line: Line) -> bool:
    """-H leaves out what -include brings, and would itself be recorded in debug information."""
    levels = [name for name, _ in line.options if name.startswith("-g")]
    has_debug = bool(levels) and levels[-1] != "-g0"
    has_lto = any(name.startswith("-flto") for name, _ in line.options)
    return not (line.forced_headers or has_debug or has_lto)


def split_trace(stderr: bytes) -> tuple[list[str], bytes]:
    """Return the headers, and what gcc would have printed without -H."""
    headers: dict[bytes, None] = {}
    kept: list[bytes] = []
    has_met_advice = is_after_precompiled = False
    for line in stderr.splitlines(keepends=True):
        mark, _, path = line.partition(b" ")
        if mark and not mark.strip(b"."):
            headers[path] = None
        elif line in headers:  # at the end, under a heading, those that have no include guard
            if not has_met_advice:
                del kept[-1:]
            has_met_advice = True
        elif mark.lstrip(b".") in (b"!", b"x"):  # a precompiled header, used or refused
            is_after_precompiled = mark.endswith(b"!")
        elif is_after_precompiled and not mark:  # the source is named once more
            is_after_precompiled = False
        else:
            kept.append(line)
    return [os.fsdecode(path.removesuffix(b"\n")) for path in headers], b"".join(kept)
