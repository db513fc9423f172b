"""`json`'s two functions, without its import of `re`, which costs as much as Python's start.

They call CPython's accelerator directly. Whatever goes wrong there, `json` has the last word.
"""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    _json: Any
else:
    try:
        import _json
    except ImportError:
        _json = None


class _Scanning:
    """What the scanner reads of a JSONDecoder."""

    strict = True
    object_pairs_hook = None
    parse_float = parse_constant = float
    parse_int = int

    def __init__(self, object_hook: Callable[[dict[str, Any]], object] | None) -> None:
        self.object_hook = object_hook


def loads(text: str | bytes, object_hook: Callable[[dict[str, Any]], object] | None = None) -> Any:
    try:
        bare = (text.decode() if isinstance(text, bytes) else text).rstrip("\n")
        value, end = _json.make_scanner(_Scanning(object_hook))(bare, 0)
        if end == len(bare):
            return value
    except Exception:  # for bad text, the scanner cannot even make its error without `json`
        pass
    import json

    return json.loads(text, object_hook=object_hook)


def dumps(
    value: object,
    default: Callable[[Any], object] | None = None,
    separators: tuple[str, str] = (", ", ": "),
    sort_keys: bool = False,
) -> str:
    try:
        quote, (comma, colon) = _json.encode_basestring_ascii, separators
        encode = _json.make_encoder({}, default, quote, None, colon, comma, sort_keys, False, True)
        return "".join(encode(value, 0))
    except Exception:
        import json

        return json.dumps(value, default=default, separators=separators, sort_keys=sort_keys)
