"""Take back our own exports, so that a nested or later call sees the user's environment."""

from __future__ import annotations

import json
import logging

from .._runtime.hook.handover import SHIM_FOLDER, STARTUP_FOLDER, WATCH_VARIABLE
from .process import Environ

_log = logging.getLogger(__name__)
VARIABLE = "CUDABUILD_UNDO"
_INTERNAL = (
    *(VARIABLE, WATCH_VARIABLE, "CUDABUILD_HOOK", "CUDABUILD_SHIM"),
    *("CUDABUILD_SHIM_INSIDE", "CUDABUILD_SHIM_CHOICES", "CUDABUILD_SHIM_CHAIN"),
)
# By their ends, the entries that lead a nested installer to us.
_OUR_ENTRIES = {
    "PATH": (f"/{SHIM_FOLDER}",),
    "PYTHONPATH": (f"/{STARTUP_FOLDER}", "/cudabuild/_runtime/hook"),
}


def record(before: Environ, exported: Environ, prepended: dict[str, list[str]]) -> str:
    replaced = {
        name: [before.get(name), value]
        for name, value in exported.items()
        if name not in prepended and name not in _INTERNAL
    }
    return json.dumps({"format": 1, "set": replaced, "prepended": prepended}, separators=(",", ":"))


def restore(environ: Environ) -> dict[str, str]:
    """What has changed since, by a `module swap` for one, stays as it is now."""
    restored = {name: value for name, value in environ.items() if name not in _INTERNAL}
    for name, ends in _OUR_ENTRIES.items():
        entries = restored.get(name, "").split(":")
        kept = [entry for entry in entries if not entry.endswith(ends)]
        if not kept:
            del restored[name]
        elif kept != entries:
            restored[name] = ":".join(kept)
    if VARIABLE not in environ:
        return restored
    try:
        noted = json.loads(environ[VARIABLE])
        for name, (before, ours) in noted["set"].items():
            if restored.get(name) == ours:
                del restored[name]
                if before is not None:
                    restored[name] = before
        for name, added in noted["prepended"].items():
            listed = restored.pop(name, "").split(":")
            for entry in set(added) & set(listed):
                listed.remove(entry)
            if any(listed):
                restored[name] = ":".join(listed)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        _log.debug("%s is damaged, so our earlier exports stay: %r", VARIABLE, error)
    return restored
