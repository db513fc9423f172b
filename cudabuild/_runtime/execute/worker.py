"""Compile on another node: jobs come on stdin and results leave on stdout.

Sources are read from the shared file system. Results travel back in the answer, so that a node
that is lost mid-compile can never leave half an object in the build folder.
"""

from __future__ import annotations

import base64
import hashlib
import os
import subprocess
import sys
import tempfile
import threading

from .. import protocol
from ..protocol import REFUSED, Acknowledged, RemoteCompile, RemoteResult, WorkerReady
from ..rewrite.record import Record
from ..rewrite.unit import Unit
from .client import Parent
from .process import AnonymousFile, Outcome, kill_descendants
from .store import write_atomically

_DEPFILE_OPTIONS = ("-MF", "--dependency-output")
_OUTPUT_OPTIONS = ("-o", "--output-file", *_DEPFILE_OPTIONS)


def compile_remotely(
    parent: Parent, unit: Unit, argv: list[str], environ: dict[str, str], listing: str
) -> Outcome:
    """In the shim: have the node that was granted run `argv`, and write the files that it made."""
    job = RemoteCompile(
        argv=_name_outputs(unit, argv, listing),
        env=environ,
        cwd=os.getcwd(),
        source=os.path.abspath(unit.source),
        digest=_hash_file(unit.source),
        outputs=[unit.output, listing] if listing else [unit.output],
    )
    result = parent.request(job)
    if not isinstance(result, RemoteResult):
        return Outcome(REFUSED, b"the node was lost")
    if result.files:
        try:
            for name, content in zip(job.outputs[1:], result.files[1:]):
                with open(name, "wb") as file:
                    file.write(base64.b64decode(content))
            write_atomically(unit.output, base64.b64decode(result.files[0]))
        except OSError as error:  # a compile on this node will say so in its own words
            return Outcome(REFUSED, os.fsencode(f"{error}\n"))
    stderr, stdout = base64.b64decode(result.output), base64.b64decode(result.stdout)
    return Outcome(result.status, stderr, result.peak, stdout)


def _name_outputs(unit: Unit, argv: list[str], listing: str) -> list[str]:
    """Spell out what the compiler derives from the object's name, which the worker changes."""
    added = []
    if listing and not any(word.startswith(_DEPFILE_OPTIONS) for word in argv):
        added += ["-MF", listing]
    if listing and not unit.is_cuda and not any(word.startswith(("-MT", "-MQ")) for word in argv):
        added += ["-MQ", unit.output]
    return [*argv, *added]


def main() -> int:
    """In the worker: run each job in a thread of its own, until stdin ends."""
    writing = threading.Lock()

    def send(message: Record) -> None:
        with writing:
            sys.stdout.buffer.write(protocol.encode(message))
            sys.stdout.buffer.flush()

    def answer(job: RemoteCompile) -> None:
        try:
            result = _compile(job)
        except OSError as error:
            print(f"cannot compile {job.source}: {error}", file=sys.stderr, flush=True)
            result = RemoteResult(status=REFUSED, output=_to_base64(os.fsencode(str(error))))
        send(result.replace(number=job.number))

    send(WorkerReady(memory=os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")))
    for line in sys.stdin.buffer:
        message = protocol.decode(line)
        if isinstance(message, RemoteCompile):
            threading.Thread(target=answer, args=(message,)).start()
        else:
            send(Acknowledged())
    kill_descendants()
    return 0


def _compile(job: RemoteCompile) -> RemoteResult:
    if _hash_file(job.source) != job.digest:
        raise OSError(f"{job.source} differs on this node")
    output, *listings = job.outputs
    with tempfile.TemporaryDirectory(prefix="cudabuild-", dir=_local_scratch()) as folder:
        local = {name: os.path.join(folder, str(n)) for n, name in enumerate(job.outputs)}
        argv = [
            local.get(word, word) if option in _OUTPUT_OPTIONS else word
            for option, word in zip(["", *job.argv], job.argv)
        ]
        if local[output] not in argv:
            raise OSError("the output is not named by a word of its own")
        environ = {**job.env, "TMPDIR": folder}
        if listings and "NVCC_APPEND_FLAGS" in environ:  # where the shim of 0.1.0 names it
            appended = environ["NVCC_APPEND_FLAGS"]
            environ["NVCC_APPEND_FLAGS"] = appended.replace(listings[0], local[listings[0]])
        outcome = _run_compiler(argv, environ, job.cwd)
        files = []
        if outcome.status == 0:
            files.append(_read_file(local[output]))
            for listing in listings:  # which names the object
                content = _read_file(local[listing])
                files.append(content.replace(os.fsencode(local[output]), os.fsencode(output)))
    return RemoteResult(
        status=outcome.status,
        output=_to_base64(outcome.stderr),
        stdout=_to_base64(outcome.stdout),
        files=[_to_base64(content) for content in files],
        peak=outcome.peak,
    )


def _run_compiler(argv: list[str], environ: dict[str, str], cwd: str) -> Outcome:
    """Like run_and_capture, whose bare fork is not safe among threads."""
    with AnonymousFile() as stdout, AnonymousFile() as stderr:
        child = subprocess.Popen(
            argv,
            cwd=cwd,
            env=environ,
            stdin=subprocess.DEVNULL,
            stdout=stdout.descriptor,
            stderr=stderr.descriptor,
        )
        _, status, usage = os.wait4(child.pid, 0)
        child.returncode = abs(os.waitstatus_to_exitcode(status))
        return Outcome(child.returncode, stderr.read(), usage.ru_maxrss * 1024, stdout.read())


def _local_scratch() -> str:
    of_the_job = os.environ.get("SLURM_TMPDIR", "")  # sites set it on each node
    return of_the_job if os.path.isdir(of_the_job) else "/tmp"


def _read_file(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()


def _hash_file(path: str) -> str:
    return hashlib.sha256(_read_file(path)).hexdigest()


def _to_base64(content: bytes) -> str:
    return base64.b64encode(content).decode()
