"""Ask Slurm's controller about its nodes: once a day, however many ranks start at once."""

from __future__ import annotations

import contextlib
import logging
import os
import re
import time
from collections.abc import Callable
from enum import Enum
from pathlib import Path
from typing import NamedTuple

from .._core.files import read_start
from .._core.log import logging_errors
from .._core.process import TIMED_OUT, Environ, run_and_capture
from .._core.storage import FACTS_FOLDER, digest, file_stamp, read_json, try_write_json

_log = logging.getLogger(__name__)

DAY_SECONDS = 24 * 3600
RETRY_SECONDS = 60
# sinfo gives up by itself, after the site's MessageTimeout. This is for one that hangs.
_LONGEST_WAIT_SECONDS = 120
_USUAL_CONFIGS = (
    "/etc/slurm/slurm.conf",
    "/etc/slurm-llnl/slurm.conf",
    "/run/slurm/conf/slurm.conf",  # slurmd's copy, on a configless cluster
)
_CONTROLLER_FAILS = r"slurm_load_\w+|contact slurm controller|[Ss]ocket timed out"


class Reply(Enum):
    ANSWERED = "answered"
    SILENT = "silent"
    NO_CLUSTER = "no cluster"  # Slurm is installed, but not set up


class Question(NamedTuple):
    name: str  # of the file that keeps its answer
    commands: tuple[tuple[str, ...], ...]
    shorten: Callable[[str], str] = str


# -a: hidden partitions too, which a user may well have the right to use.
PARTITIONS = Question("cluster", (("sinfo", "-a", "-h", "-e", "-o", "%P|%G|%f|%c|%m|%l|%g"),))


class Answer(NamedTuple):
    reply: Reply  # to the latest question
    listing: str  # of the latest question that was answered
    asked_at: float

    def is_fresh(self, seconds: float) -> bool:
        limit = seconds if self.reply is Reply.ANSWERED else RETRY_SECONDS
        return abs(time.time() - self.asked_at) < limit


class Controller:
    def __init__(self, sinfo: Path, environ: Environ, cache: Path) -> None:
        self._environ = {k: v for k, v in environ.items() if not re.match("SINFO_|SCONTROL_", k)}
        config = _read_config(sinfo, environ)
        self.is_configured = bool(re.search(r"(?im)^\s*(SlurmctldHost|ControlMachine)\b", config))
        # Several clusters may share one home.
        key: list[object] = [config, environ.get("SLURM_CLUSTERS")]
        if not re.search(r"(?im)^\s*ClusterName\b", config):
            key += [file_stamp(sinfo), environ.get("SLURM_CLUSTER_NAME") or os.uname().nodename]
        self._folder, self._key = cache / FACTS_FOLDER, digest(key)

    def _file(self, question: Question) -> Path:
        return self._folder / f"{question.name}-{self._key}"

    def kept_answer(self, question: Question) -> Answer | None:
        """Give the last answer, however old, without asking."""
        if kept := read_json(file := self._file(question)):
            with logging_errors(_log, f"reading {file}", KeyError, TypeError, ValueError):
                return Answer(Reply(kept["reply"]), str(kept["listing"]), float(kept["asked_at"]))
        return None

    def answer(self, question: Question, oldest_seconds: float = DAY_SECONDS) -> Answer:
        """Give the kept answer if it is fresh. Else ask, or wait for the process that is asking."""
        started, pause = time.monotonic(), 0.05
        while not ((kept := self.kept_answer(question)) and kept.is_fresh(oldest_seconds)):
            if time.monotonic() - started > 2 * _LONGEST_WAIT_SECONDS:
                return self._ask(question, kept)
            claim = self._file(question).with_suffix(".asking")
            if _claim(claim):
                try:
                    kept = self.kept_answer(question)
                    return (
                        kept
                        if kept and kept.is_fresh(oldest_seconds)
                        else self._ask(question, kept)
                    )
                finally:
                    _release(claim)
            time.sleep(pause)
            pause = min(1.0, 1.5 * pause)
        return kept

    def _ask(self, question: Question, before: Answer | None) -> Answer:
        output = ""
        for command in question.commands:
            result = run_and_capture(command, self._environ, _LONGEST_WAIT_SECONDS)
            output += result.stdout
            if result.status:
                break
        if result.status == 0:
            reply, listing = Reply.ANSWERED, question.shorten(output)
        elif (
            result.status == TIMED_OUT
            or self.is_configured
            or re.search(_CONTROLLER_FAILS, result.stderr)
        ):
            reply, listing = Reply.SILENT, before.listing if before else ""
        else:
            reply, listing = Reply.NO_CLUSTER, ""
        answer = Answer(reply, listing, time.time())
        try_write_json(self._file(question), {**answer._asdict(), "reply": reply.value})
        return answer


def _read_config(sinfo: Path, environ: Environ) -> str:
    beside = os.path.join(os.path.realpath(sinfo), "../../etc/slurm.conf")
    named = environ.get("SLURM_CONF")
    paths = [named] if named else [*_USUAL_CONFIGS, os.path.normpath(beside)]
    return next((read_start(Path(path)) for path in paths if os.path.isfile(path)), "")


def _claim(path: Path) -> bool:
    """Tell whether this process is the one to ask.

    A link is made atomically on every file system; flock on Lustre often holds for one node only.
    """
    host = os.uname().nodename
    try:
        with contextlib.suppress(FileExistsError):  # if it is no folder, the link will fail
            path.parent.mkdir()
        os.symlink(f"{os.getpid()}@{host}", path)
    except FileExistsError:
        with logging_errors(_log, f"looking at {path}", OSError):
            if os.path.exists(path) and not path.is_symlink():  # damage, and nobody's claim
                return True
            pid, _, holders_host = os.readlink(path).partition("@")
            is_dead = holders_host == host and not os.path.exists(f"/proc/{pid}")
            if is_dead or time.time() - path.lstat().st_mtime > 1.5 * _LONGEST_WAIT_SECONDS:
                _release(path)
        return False
    except OSError as error:
        _log.debug("cannot take turns at asking the controller: %s", error)
    return True


def _release(claim: Path) -> None:
    with contextlib.suppress(OSError):  # it was never made, or another process took it for dead
        claim.unlink()
