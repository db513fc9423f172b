"""Read a log of any size and encoding in bounded memory."""

from __future__ import annotations

import codecs
import re
from collections.abc import Iterator
from typing import IO

from .._textfile import encoding_of

_BLOCK = 1 << 20
_ESCAPES = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|\([A-Z])")


def blocks(stream: IO[bytes]) -> Iterator[str]:
    """Runs of whole lines, without colour codes. A line longer than a block is cut."""
    data = stream.read(_BLOCK)
    decoder = codecs.getincrementaldecoder(encoding_of(data))(errors="replace")
    rest = ""
    while data:
        text = rest + decoder.decode(data).replace("\r", "\n")
        cut = text.rfind("\n") + 1 or max(0, len(text) - 4096)
        text, rest = text[:cut], text[cut:]
        yield _ESCAPES.sub("", text) if "\x1b" in text else text
        data = stream.read(_BLOCK)
    yield _ESCAPES.sub("", rest)


def lines_with(word: str, text: str, lowered: str, most: int) -> Iterator[tuple[int, str]]:
    """The first `most` lines that hold `word`, with their places. Searching so is fast."""
    position = lowered.find(word)
    while position >= 0 and most:
        start = max(text.rfind("\n", 0, position) + 1, position - 1000)
        end = text.find("\n", position, position + 2000)
        end = end if end >= 0 else position + 2000
        yield start, text[start:end].strip()
        position, most = lowered.find(word, end), most - 1
