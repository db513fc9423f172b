"""Settings that a site has locked: `locked = ["login_builds", "root.cuda"]` in its file."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping

from .archs import parse_archs
from .errors import UserError
from .files import suggest
from .origin import Origin, Source
from .process import Environ
from .settings import FIELDS
from .versions import parse_size

KEY = "locked"
Locks = Mapping[str, Origin]  # by key, or by `root.NAME`: where it was locked
# Other tools' variables, which would otherwise outrank a setting in a file.
_RIVAL_VARIABLES = {"arch": "TORCH_CUDA_ARCH_LIST", "jobs": "MAX_JOBS"}


def read_locks(value: object, origin: Origin) -> dict[str, Origin]:
    if origin.source is not Source.SITE_FILE:
        raise UserError(f"{origin.name}: only a site's file can lock settings", f"take {KEY} out")
    items = value if isinstance(value, list) else [value]
    if not all(isinstance(item, str) for item in items):
        fix = f'write it as {KEY} = ["login_builds", "root.cuda"]'
        raise UserError(f"{origin.name}: {KEY} should be a list of settings' names", fix)
    locks = {}
    for word in re.findall(r"[^,\s]+", " ".join(map(str, items))):
        name, dot, entry = word.partition(".")
        name = name.replace("-", "_")
        if name not in FIELDS:
            raise UserError(f"{origin.name}: unknown setting {name}", suggest(name, FIELDS))
        kind = FIELDS[name]["kind"]
        if dot and not (entry and kind in ("roots", "names")):
            raise UserError(f"{origin.name}: {word} is no entry of a table", f"lock {name}")
        locks[name + dot + (entry.lower() if kind == "roots" else entry)] = origin
    return locks


def lock_on(key: str, locks: Locks) -> Origin | None:
    """A table's lock holds for each of its entries."""
    return locks.get(key) or locks.get(key.partition(".")[0])


def mean_the_same(key: str, one: object, other: object) -> bool:
    """`9.0,8.0` is no change from `80,90`, nor is 1024M from 1G."""
    kind = FIELDS[key.partition(".")[0]]["kind"]
    if one and other and kind in ("archs", "size"):
        parse = parse_archs if kind == "archs" else parse_size
        return parse(str(one)) == parse(str(other))
    return one == other


def refuse_change(key: str, value: object, lock: Origin, origin: Origin) -> str:
    """Raise for a flag or a variable. Give a warning for a file, which other sites may read too."""
    cause = f"{origin}: the site has locked {key} at {_shown(value)} ({lock.name})"
    if origin.is_file:
        return f"{cause}, so this value is not used"
    undo = f"leave {origin} out" if origin.source is Source.FLAG else f"unset {origin}"
    raise UserError(cause, undo)


def rivals_passed_over(locks: Locks, environ: Environ) -> Iterator[str]:
    for name, variable in _RIVAL_VARIABLES.items():
        if name in locks and environ.get(variable):
            yield f"{variable} is not used: the site has locked {name} ({locks[name].name})"


def _shown(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return (" ".join(value) if isinstance(value, tuple) else str(value or "")) or "its default"
