"""Keep secrets out of logs, records and messages."""

from __future__ import annotations

import functools
import json
import os
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

from .process import Environ

MASK = "****"
_SECRET_WORD = (
    r"(?:token|secret|passw(?:or)?d|passphrase|passcode|credentials?"
    r"|(?:api|access|private|secret|account)[_-]?key)"
)
# These count only at the end of a variable's name, as in MYSQL_PWD.
_SECRET_ENDING = r"(?:AUTH|PASS|PAT|KEY|JWT|PW|CREDS|COOKIE|SECRETS|AUTHORIZATION)"
_SECRET_NAME = (
    rf"(?i){_SECRET_WORD}(?![a-z])"
    rf"|(?:(?:^|_){_SECRET_ENDING}|_PWD|SSHPASS|_WEBHOOK(?:_URL)?)(?:_?\d+|_B(?:ASE)?64)?$"
)
_NAMES_A_PLACE = r"(?i)_(?:file|path|dir|directory|folder|home|sock|socket)$"
_NAMES_A_SETTING = r"(?i)_(?:len|length|count|size|limit|timeout|ttl|type|provider|helper)$"
_NAME_IN_TEXT = rf"(?:(?i:{_SECRET_WORD}|signature|[?&]sig)|_{_SECRET_ENDING}|_PWD)"
# In each, the last group that matched is the secret.
_PATTERNS = (
    r"://(?!git@)([^/\s]{1,2048})(?=@)",
    r"://([\w.%~-]{1,256}:(?!\d*/(?:[\w.-]+/)*[\w.-]+@)[^\s@:]{1,256})(?=@)",  # with a bare /
    rf"""{_NAME_IN_TEXT}=(?!=)(?:"([^"\n]{{1,2048}})"|'([^'\n]{{1,2048}})'|([^\s&'"]+))""",
    rf"""{_NAME_IN_TEXT}["']: ?["']([^"'\n]{{1,2048}})["']""",
    rf"""(?i)--(?:\w[\w-]{{0,19}})?{_SECRET_WORD} ['"]?([^\s'"-][^\s'"]*)""",
    r"""(?i)authorization: *(?:bearer |basic |token )?([^\s'"]+)""",
    r"\b((?:gh[pousr]_|github_pat_|hf_|glpat-|pypi-Ag)[\w-]{20,})",
)
# A line with none of these fits no pattern, and looking for them is much quicker.
_HINTS = (
    *("://", "token", "secret", "pass", "cred", "key", "sig", "auth", "_pat", "_jwt", "_pw"),
    *("_cookie", "ghp_", "gho_", "ghu_", "ghs_", "ghr_", "hf_", "glpat-", "pypi-ag"),
)
_SHORTEST_SECRET = 6  # a shorter one is masked only beside its name
_LONGEST_LINE = 1 << 20
_LONGEST_PATTERN = 8192


def is_secret(name: str, value: str) -> bool:
    """Tell whether a variable holds a secret, and not just the path of one."""
    if not re.search(_SECRET_NAME, name) or re.search(_NAMES_A_SETTING, name):
        return False
    return not (re.search(_NAMES_A_PLACE, name) or _is_path(value))


def _is_path(value: str) -> bool:
    """A key in base64 may start with a slash too, but it names no file."""
    return value.startswith(("/", "~/")) and os.path.lexists(os.path.expanduser(value))


class _Span(NamedTuple):
    start: int
    end: int
    context_start: int  # of the words that show it to be a secret
    context_end: int


@functools.cache
def _patterns() -> list[re.Pattern[str]]:
    return [re.compile(pattern) for pattern in _PATTERNS]


def _spans_by_form(text: str) -> Iterator[_Span]:
    offset = 0
    for line in text.split("\n"):
        lower = line.lower()
        if any(hint in lower for hint in _HINTS):
            for match in (match for pattern in _patterns() for match in pattern.finditer(line)):
                places = (*match.span(match.lastindex or 0), match.start(), match.end() + 1)
                yield _Span(*(offset + place for place in places))
        offset += len(line) + 1


def _spellings(secret: str) -> Iterator[str]:
    """Give the forms in which a build may print a value."""
    for line in map(str.strip, secret.splitlines()):
        yield from (line, json.dumps(line)[1:-1], repr(line)[1:-1], line.replace("'", "'\"'\"'"))
        yield from (quote(os.fsencode(line), safe=safe) for safe in ("", "/"))


class Masker:
    def __init__(self, environ: Environ) -> None:
        self._secrets: frozenset[str] = frozenset()
        self.add_variables(environ)

    def add_variables(self, environ: Environ) -> None:
        self._add(value for name, value in environ.items() if is_secret(name, value))
        for value in environ.values():
            self._add_credentials_of_urls(value)

    def add_command(self, words: Iterable[str]) -> None:
        """What a command line holds as `TOKEN=x` or `--password x` may be printed by itself."""
        previous = ""
        for word in words:
            name, _, value = word.partition("=")
            # Not a pin such as tiktoken==0.9.0.
            if re.match(r"[\w.-]+=(?!=)", word) and is_secret(name, value):
                self._add([value])
            if _takes_secret(previous) and not word.startswith("-") and not _is_path(word):
                self._add([word])
            self._add_credentials_of_urls(word)
            previous = word

    def _add_credentials_of_urls(self, text: str) -> None:
        if "@" in text:
            found = re.findall(r"://[^/\s:]*:([^/\s]+)@", text)
            found += re.findall(r"://([\w%-]{20,}):?[^/\s]*@", text)  # a token as the user's name
            self._add([*found, *map(unquote, found)])

    def _add(self, secrets: Iterable[str]) -> None:
        forms = (form for secret in secrets for form in _spellings(secret))
        self._secrets |= {form for form in forms if len(form) >= _SHORTEST_SECRET}

    def _spans(self, text: str) -> Iterator[_Span]:
        yield from _spans_by_form(text)
        for secret in self._secrets:
            start = text.find(secret)
            while start >= 0:
                yield _Span(start, start + len(secret), start, start + len(secret))
                start = text.find(secret, start + 1)

    def text(self, text: str) -> str:
        parts: list[str] = []
        position = 0
        for span in sorted(self._spans(text)):
            if span.start >= position:
                parts += [text[position : span.start], MASK]
            position = max(position, span.end)
        return "".join([*parts, text[position:]])

    def data(self, value: Any) -> Any:
        """Mask every string in a JSON value."""
        if isinstance(value, dict):
            return {
                self.data(key): MASK if _is_secret_variable(key, item) else self.data(item)
                for key, item in value.items()
            }
        if isinstance(value, (list, tuple)):
            options = [str(item) for item in ("", *value)]
            return [
                MASK if _takes_secret(option) else self.data(item)
                for option, item in zip(options, value)
            ]
        return self.text(str(value)) if isinstance(value, (str, os.PathLike)) else value

    def safe_length(self, data: bytes) -> int:
        """Give how much of a stream can be masked without knowing what follows it."""
        whole_lines = data.rfind(b"\n") + 1
        if len(data) - whole_lines < _LONGEST_LINE:
            return whole_lines
        text = os.fsdecode(data)
        cut = len(text) - max([_LONGEST_PATTERN, *map(len, self._secrets)])
        for span in sorted(self._spans(text), key=lambda span: -span.context_start):
            if span.context_start < cut < span.context_end:
                cut = span.context_start
        return len(os.fsencode(text[:cut])) if cut > 0 else len(data)


def _takes_secret(option: str) -> bool:
    return option.startswith("--") and bool(re.fullmatch(rf"--[\w-]*{_SECRET_WORD}", option))


def _is_secret_variable(key: object, value: object) -> bool:
    if not (isinstance(key, str) and isinstance(value, str)):
        return False
    return key.isupper() and key.isidentifier() and is_secret(key, value)
