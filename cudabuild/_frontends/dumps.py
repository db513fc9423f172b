"""The long texts with which an installer ends a failed build, kept off a terminal."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection

_COLOUR = re.compile(rb"\x1b\[[\d;?]*[A-Za-z]")
# A dump is this line and the indented ones after it. By pip, by uv, and by setup.py.
_START = re.compile(
    rb"(?P<pip> *)error: subprocess-exited-with-error\s*$"
    rb"|(?P<uv> *)\[std(out|err)\]\s*$"
    rb"|Traceback \(most recent call last\):\s*$"
)
_PIPS_LAST_LINE = b"note: This error originates from a subprocess"
_FEWEST_LINES = 12  # a shorter one is shown


class Dumps:
    """Passes output on, but for those dumps. `release` shows them after all."""

    def __init__(self, show: Callable[[int, bytes], None], streams: Collection[int]) -> None:
        """`streams`: those that people read, and no program."""
        self._show = show
        self._held: list[tuple[int, list[bytes]]] = []
        self._open: dict[int, _Dump] = {}
        self._at_line_start = dict.fromkeys(streams, True)

    def write(self, stream: int, data: bytes) -> None:
        if stream not in self._at_line_start:
            self._show(stream, data)
            return
        shown = b"".join(self._take(stream, part) for part in re.findall(rb".*\n|.+", data))
        if shown:
            self._show(stream, shown)

    def _take(self, stream: int, part: bytes) -> bytes:
        """Take a line, or a piece of one, and give what is to be shown now."""
        starts_line = self._at_line_start[stream]
        self._at_line_start[stream] = part.endswith(b"\n")
        shown = b""
        if dump := self._open.get(stream):
            dump.add(part, starts_line)
            if not dump.has_ended():
                return b""
            part, starts_line = dump.lines.pop(), True
            shown = self._close(stream)
        is_whole = starts_line and part.endswith(b"\n")
        if is_whole and (start := _START.match(_COLOUR.sub(b"", part))):
            self._open[stream] = _Dump(part, start)
            return shown
        return shown + part

    def _close(self, stream: int) -> bytes:
        lines = self._open.pop(stream).lines
        if len(lines) < _FEWEST_LINES:
            return b"".join(lines)
        self._held.append((stream, lines))
        return b""

    def finish(self) -> None:
        """The command has ended."""
        for stream in list(self._open):
            if shown := self._close(stream):
                self._show(stream, shown)

    @property
    def held_lines(self) -> list[str]:
        lines = (line for _, lines in self._held for line in lines)
        return [_COLOUR.sub(b"", line).decode(errors="replace").strip() for line in lines]

    def drop(self) -> None:
        self._held = []

    def release(self) -> None:
        held, self._held = self._held, []
        for stream, lines in held:
            self._show(stream, b"".join(lines))


class _Dump:
    def __init__(self, first: bytes, start: re.Match[bytes]) -> None:
        self.lines = [first]
        self._margin = next((m for m in (start["pip"], start["uv"]) if m is not None), b" ")
        self._is_pips = start["pip"] is not None

    def add(self, part: bytes, starts_line: bool) -> None:
        if starts_line:
            self.lines.append(part)
        else:
            self.lines[-1] += part

    def has_ended(self) -> bool:
        """Is the last line, whole or not, no part of it?"""
        before, last = (_COLOUR.sub(b"", line) for line in self.lines[-2:])
        if self._is_pips and before.startswith(self._margin + _PIPS_LAST_LINE):
            return True
        text = last.partition(b"\x1b")[0]  # a colour that is cut in two
        if text.startswith(self._margin + b"hint:"):
            return True
        return bool(text.strip()) and not text.startswith(self._margin)
