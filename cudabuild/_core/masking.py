"""Keep secrets out of logs, records and messages."""

from __future__ import annotations

import re
from typing import Any

from .process import Environ

MASK = "****"
_SECRET_WORD = (
    r"(?:token|secret|passw(?:or)?d|passphrase|credentials?|(?:api|access|private)[_-]?key)"
)
_SECRET_NAME = re.compile(rf"{_SECRET_WORD}(?![a-z])|(?:^|_)(?:auth|pass|pat|key|jwt)$", re.I)
_PATTERNS = (
    re.compile(r"(://)(?!git@)[^/\s]{1,2048}(?=@)"),
    re.compile(rf"((?:{_SECRET_WORD}|signature|[?&]sig)=)[^\s&'\"]+", re.I),
    re.compile(rf"(--[\w-]{{0,20}}{_SECRET_WORD} )[^\s'\"-][^\s'\"]*", re.I),
    re.compile(r"(authorization: *(?:bearer |basic |token )?)[^\s'\"]+", re.I),
    re.compile(r"()\b(?:gh[pousr]_|github_pat_|hf_|glpat-|pypi-Ag)[\w-]{20,}"),
)
_SHORTEST_SECRET = 6


class Masker:
    def __init__(self, environ: Environ) -> None:
        values = [value for name, value in environ.items() if _SECRET_NAME.search(name)]
        for value in environ.values():
            values += re.findall(r"://[^/\s:]*:([^/\s]+)@", value)
        secrets = {value for value in values if len(value) >= _SHORTEST_SECRET}
        paths = {value for value in secrets if value.startswith("/")}
        self._secrets = sorted(secrets - paths, key=len, reverse=True)

    def text(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, MASK)
        for pattern in _PATTERNS:
            text = pattern.sub(rf"\g<1>{MASK}", text)
        return text

    def data(self, value: Any) -> Any:
        """Mask every string in a JSON value."""
        if isinstance(value, dict):
            return {key: self.data(item) for key, item in value.items()}
        if isinstance(value, (list, tuple)):
            options = [str(item) for item in ("", *value)]
            return [
                MASK if re.fullmatch(rf"--[\w-]*{_SECRET_WORD}", option) else self.data(item)
                for option, item in zip(options, value)
            ]
        return self.text(value) if isinstance(value, str) else value
