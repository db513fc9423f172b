"""Read a log of any size and encoding in bounded memory."""

from __future__ import annotations

import codecs
import re
from collections.abc import Iterable, Iterator
from typing import IO

from ..._core.files import encoding_of

_BLOCK = 1 << 20
_BLOCKS_READ_WHOLE = 16
_MOST_REMEMBERED = 200_000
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


def without_repeats(texts: Iterable[str]) -> Iterator[str]:
    """A huge log says the same again and again with other numbers: pass on each line once."""
    seen: set[int] = set()
    for number, text in enumerate(texts):
        if number < _BLOCKS_READ_WHOLE:
            yield text
            continue
        data = text.encode(errors="replace")
        # The numbers that mean "killed" must still tell two lines apart.
        marked = data.replace(b"137", b"K").replace(b"signal 9", b"K")
        shapes = list(map(hash, marked.translate(None, b"0123456789").split(b"\n")))
        if not seen.issuperset(shapes):
            first = dict(zip(reversed(shapes), reversed(text.split("\n"))))
            yield "\n".join(first[shape] for shape in dict.fromkeys(shapes) if shape not in seen)
            seen.update(shapes if len(seen) < _MOST_REMEMBERED else ())


def lines_with(word: str, text: str, lowered: str, most: int) -> Iterator[tuple[int, str]]:
    """The first `most` lines that hold `word`, with their places. Searching so is fast."""
    position = lowered.find(word)
    while position >= 0 and most:
        start = max(text.rfind("\n", 0, position) + 1, position - 1000)
        end = text.find("\n", position, position + 2000)
        end = end if end >= 0 else position + 2000
        yield start, text[start:end].strip()
        position, most = lowered.find(word, end), most - 1
