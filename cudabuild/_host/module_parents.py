"""Which module loaded which, from the state that the module system keeps in variables."""

from __future__ import annotations

import base64
import logging
import re

from .._core.process import Environ
from .modules import loaded_names

_log = logging.getLogger(__name__)
# Lmod 8 writes `fullName = "a/1"`, and Lmod 7 `["fullName"]="a/1"`. Its keys are sorted.
_DEPTH = re.compile(r'fullName\W+([^"]+)"(?:(?!fullName).)*?stackDepth\W+(\d+)', re.DOTALL)


def loaded_through(name: str, environ: Environ) -> list[str]:
    """Give the modules that brought this one: the one that the user loaded comes first."""
    loaded = loaded_names(environ)
    # A module's load ends after those of its dependencies.
    later = loaded[loaded.index(name) + 1 :] if name in loaded else []
    depths, chain = _lmod_depths(environ), [name]
    for other in later:
        is_parent = (
            depths.get(other, 0) < depths.get(chain[0], 0)
            if depths
            else _is_required_by(chain[0], other, environ)
        )
        if is_parent:
            chain.insert(0, other)
    return chain[:-1]


def _lmod_depths(environ: Environ) -> dict[str, int]:
    """0 is a module that the user loaded, 1 one that such a module loaded, and so on."""
    parts = sorted(name for name in environ if re.fullmatch(r"_ModuleTable\d{3}_", name))
    try:
        table = base64.b64decode("".join(environ[name] for name in parts)).decode()
    except ValueError as error:
        _log.debug("cannot read Lmod's module table: %s", error)
        return {}
    return {name: int(depth) for name, depth in _DEPTH.findall(table)}


def _is_required_by(name: str, other: str, environ: Environ) -> bool:
    """For Environment Modules 5; version 4 has its variables without the underscores."""

    def fields(variable: str) -> dict[str, list[str]]:
        value = environ.get(f"__MODULES_{variable}") or environ.get(f"MODULES_{variable}", "")
        entries = (re.split("[&|]", entry) for entry in value.split(":"))
        return {entry[0]: entry[1:] for entry in entries}

    is_automatic = "auto-loaded" in fields("LMTAG").get(name, ()) or name in fields("LMNOTUASKED")
    required = fields("LMPREREQ").get(other, ())
    return is_automatic and any(f"{name}/".startswith(f"{wanted}/") for wanted in required)
