"""Our own words, on stderr, sharing the terminal with the wrapped command's output."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Iterable

from .finding import Finding
from .fix_text import Invocation, render
from .masking import Masker
from .streams import write_all

_CLEAR_LINE = b"\r\x1b[K"


def describe(finding: Finding, invocation: Invocation) -> str:
    command, note = render(finding.fix, invocation)
    text = f"{finding.severity} [{finding.code}]: {finding.message}\n  fix: {command or note}"
    # On a line of its own: at the prompt of zsh and csh, # starts no comment.
    return f"{text}\n  note: {note}" if command and note else text


class Console:
    def __init__(
        self,
        masker: Masker,
        quiet: bool = False,
        verbose: bool = False,
        invocation: Invocation | None = None,
    ) -> None:
        self.invocation = invocation or Invocation()
        self.masker = masker
        self.verbose = verbose
        self.said: list[str] = []
        self.is_terminal = os.isatty(2)
        self.has_lost_words = False  # stderr is full or closed
        self._quiet = quiet
        self._lock = threading.RLock()
        self._showing_status = False
        self._at_line_start = True

    def say(self, text: str, urgent: bool = False) -> None:
        """Say something once."""
        text = self.masker.text(text)
        with self._lock:
            if text in self.said:
                return
            self.said.append(text)
            if urgent or not self._quiet:
                start = "" if self._at_line_start or not self.is_terminal else "\n"
                self._write(f"{start}cudabuild: {text}\n")

    def detail(self, text: str) -> None:
        """Say something under -v. The record has it in any case."""
        if self.verbose:
            self.say(text)
        elif (text := self.masker.text(text)) not in self.said:
            self.said.append(text)

    def debug(self, line: str) -> None:
        """Show a line of the debug log."""
        self._write(f"cudabuild: {line}\n")

    def _write(self, text: str) -> None:
        try:
            self.forward(2, os.fsencode(text))
        except OSError:
            self.has_lost_words = True

    def report(self, findings: Iterable[Finding]) -> None:
        for finding in sorted(findings, key=lambda finding: finding.severity == "error"):
            self.say(describe(finding, self.invocation), urgent=True)

    def status(self, text: str) -> None:
        """Draw the live line; an empty text takes it away."""
        with self._lock, contextlib.suppress(OSError):
            if self._at_line_start and not self._quiet and (text or self._showing_status):
                width = os.get_terminal_size(2).columns or 80
                os.write(2, _CLEAR_LINE + text[: width - 1].encode())
                self._showing_status = bool(text)

    def forward(self, descriptor: int, data: bytes) -> None:
        with self._lock:
            self.status("")
            self._at_line_start = data.endswith(b"\n")
            write_all(descriptor, data)
