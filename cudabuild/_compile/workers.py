"""A worker on another node, spoken to through the pipes of the command that started it."""

from __future__ import annotations

import itertools
import logging
import os
import subprocess
import threading
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import Future

from .._core.console import Console
from .._core.versions import GIB
from .._runtime import protocol
from .._runtime.protocol import REFUSED, Ping, RemoteCompile, RemoteResult, WorkerReady
from .._runtime.rewrite.record import Record
from .admission import Admission, Node

_log = logging.getLogger(__name__)

_PING_SECONDS = 3
_SILENCE_SECONDS = 30
_EXIT_SECONDS = 2
_LONGEST_REASON = 300
_LEFT_FOR_THE_SYSTEM = GIB


class Worker:
    """Offers its node to `admission` once it answers. A `memory` of 0 is all that the node has."""

    def __init__(
        self,
        name: str,
        argv: Sequence[str],
        environ: Mapping[str, str],
        cores: int,
        memory: int,
        admission: Admission,
        console: Console,
    ) -> None:
        self.node = Node(name, cores, memory)
        self._admission = admission
        self._console = console
        self._results: dict[int, Future[RemoteResult]] = {}
        self._numbers = itertools.count()
        self._writing = threading.Lock()
        self._last_heard = time.monotonic()
        self._ended = threading.Event()
        self._first_complaint = ""
        pipe = subprocess.PIPE
        self._process = subprocess.Popen(argv, env=environ, stdin=pipe, stdout=pipe, stderr=pipe)
        self._logging = threading.Thread(target=self._log_stderr, daemon=True)
        self._logging.start()
        for work in (self._listen, self._ping):
            threading.Thread(target=work, daemon=True).start()

    def compile(self, job: RemoteCompile) -> RemoteResult:
        """Run a job and wait for it. Its status is REFUSED if the node is lost."""
        number, result = next(self._numbers), Future[RemoteResult]()
        self._results[number] = result
        self._send(job.replace(number=number))
        return RemoteResult(status=REFUSED) if self._ended.is_set() else result.result()

    def close(self) -> None:
        self._ended.set()
        assert self._process.stdin is not None
        try:
            self._process.stdin.close()
        except OSError as error:
            _log.debug("cannot close the pipe to %s: %s", self.node.name, error)
        try:
            self._process.wait(_EXIT_SECONDS)
        except subprocess.TimeoutExpired:
            _log.debug("the worker on %s did not end by itself", self.node.name)
            self._process.terminate()
        self._logging.join(_EXIT_SECONDS)

    def _send(self, message: Record) -> None:
        assert self._process.stdin is not None
        try:
            with self._writing:
                self._process.stdin.write(protocol.encode(message))
                self._process.stdin.flush()
        except (OSError, ValueError) as error:  # `_listen` or `_ping` will give the node up
            _log.debug("cannot write to %s: %s", self.node.name, error)

    def _listen(self) -> None:
        for line in self._process.stdout or ():
            self._last_heard = time.monotonic()
            try:
                message = protocol.decode(line)
            except protocol.ProtocolError:  # a site's prolog may print too
                _log.debug("%s printed: %s", self.node.name, os.fsdecode(line[:500]).rstrip())
                continue
            if isinstance(message, WorkerReady):
                usable = message.memory - _LEFT_FOR_THE_SYSTEM
                self.node.memory = min(usable, self.node.memory or usable)
                self._admission.add_node(self.node)
            elif isinstance(message, RemoteResult):
                if waiting := self._results.pop(message.number, None):
                    waiting.set_result(message)
        self._logging.join(_EXIT_SECONDS)  # for the reason
        self._give_up()

    def _log_stderr(self) -> None:
        for line in self._process.stderr or ():
            text = os.fsdecode(line).rstrip()
            self._first_complaint = self._first_complaint or text[:_LONGEST_REASON]
            _log.debug("%s said: %s", self.node.name, text)

    def _ping(self) -> None:
        while not self._ended.wait(_PING_SECONDS):
            if time.monotonic() - self._last_heard > _SILENCE_SECONDS:
                _log.debug("%s has been silent for %d s", self.node.name, _SILENCE_SECONDS)
                self._give_up()
                self._process.kill()
                return
            # In a thread of its own: a write to a node that hangs may block.
            threading.Thread(target=self._send, args=(Ping(),), daemon=True).start()

    def _give_up(self) -> None:
        if not self._ended.is_set():
            reason = f" ({self._first_complaint})" if self._first_complaint else ""
            lost = f"{self.node.name} is lost or refused the step{reason}"
            self._console.say(f"{lost}; going on without it")
        self._ended.set()
        self._admission.remove_node(self.node)
        for number in list(self._results):
            if waiting := self._results.pop(number, None):
                waiting.set_result(RemoteResult(status=REFUSED))
