"""Compile one file ahead for the parent, in the folder and the environment of its build."""

from __future__ import annotations

import sys

from .. import protocol
from .ahead import run_task


def main() -> int:
    task = protocol.decode(sys.stdin.buffer.readline())
    assert isinstance(task, protocol.AheadTask)
    sys.stdout.buffer.write(protocol.encode(run_task(task)))
    return 0
