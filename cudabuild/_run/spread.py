"""Workers on the allocation's other nodes: one Slurm step each, spoken to through srun's pipes."""

from __future__ import annotations

import contextlib
import itertools
import json
import re
import subprocess
import threading
import time
from concurrent.futures import Future

from .._console import Console
from .._model import Environ
from .._plan.plan import Plan
from .._survey.programs import ask
from .._textfile import Table
from .._versions import GIB
from .scheduler import Node, Scheduler

_PING_SECONDS = 3
_SILENCE_SECONDS = 30


def allocation(environ: Environ) -> dict[str, int]:
    """The cores of each node of the job."""
    listed = environ.get("SLURM_JOB_NODELIST", "")
    names = ask(["scontrol", "show", "hostnames", listed], environ).out.split() if listed else []
    runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", environ.get("SLURM_JOB_CPUS_PER_NODE", ""))
    cores = [int(count) for count, times in runs for _ in range(int(times or 1))]
    return dict(zip(names, itertools.chain(cores, itertools.repeat(1))))


class Worker:
    def __init__(
        self, name: str, cores: int, plan: Plan, scheduler: Scheduler, console: Console
    ) -> None:
        self.node = Node(name, cores, 0)
        self._scheduler = scheduler
        self._console = console
        self._environ = plan.scope.situation.environ
        self._answers: dict[int, Future[Table]] = {}
        self._numbers = itertools.count()
        self._writing = threading.Lock()
        self._heard = time.monotonic()
        self._ended = threading.Event()
        # These describe the step that we run in, and srun would apply them to the new one.
        inherited = re.compile(r"SLURM_(NTASKS|NPROCS|CPU_BIND|DISTRIBUTION|CPUS_PER|TRES_PER).*")
        env = {key: value for key, value in self._environ.items() if not inherited.fullmatch(key)}
        step = ["--nodes=1", "--ntasks=1", f"--nodelist={name}", f"--cpus-per-task={cores}"]
        self._srun = subprocess.Popen(
            [
                "srun",
                *step,
                "--overlap",
                "--mpi=none",
                "--chdir=/",
                "--job-name=cudabuild",
                plan.view.shim("worker"),
            ],
            env=env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        for work in (self._listen, self._ping):
            threading.Thread(target=work, daemon=True).start()

    def compile(self, job: Table) -> Table:
        """Empty if the node is lost."""
        number, answer = next(self._numbers), Future[Table]()
        self._answers[number] = answer
        self._send({"id": number, "job": job})
        return {} if self._ended.is_set() else answer.result()

    def _send(self, message: Table) -> None:
        assert self._srun.stdin is not None
        with self._writing, contextlib.suppress(OSError, ValueError):
            self._srun.stdin.write(json.dumps(message).encode() + b"\n")
            self._srun.stdin.flush()

    def _listen(self) -> None:
        for line in self._srun.stdout or ():
            self._heard = time.monotonic()
            with contextlib.suppress(ValueError, KeyError, TypeError):  # a prolog may print too
                message = json.loads(line)
                if "ready" in message:
                    self.node.memory = min(message["memory"] - GIB, self._allocated_memory())
                    self._scheduler.add_node(self.node)
                else:
                    self._answers.pop(message["id"]).set_result(message)
        self._lose()

    def _allocated_memory(self) -> int:
        per_node = int(self._environ.get("SLURM_MEM_PER_NODE") or 0)
        per_core = int(self._environ.get("SLURM_MEM_PER_CPU") or 0)
        return (per_node or per_core * self.node.slots or 1 << 30) << 20

    def _ping(self) -> None:
        while not self._ended.wait(_PING_SECONDS):
            if time.monotonic() - self._heard > _SILENCE_SECONDS:
                self._lose()
                self._srun.kill()
            # In a thread of its own: a write to a node that hangs may block.
            threading.Thread(target=self._send, args=({},), daemon=True).start()

    def _lose(self) -> None:
        if not self._ended.is_set():
            self._console.say(f"{self.node.name} is lost or refused the step; going on without it")
        self._ended.set()
        self._scheduler.remove_node(self.node)
        while self._answers:
            self._answers.popitem()[1].set_result({})

    def close(self) -> None:
        self._ended.set()
        with contextlib.suppress(OSError):
            if self._srun.stdin:
                self._srun.stdin.close()
        try:
            self._srun.wait(2)
        except subprocess.TimeoutExpired:
            self._srun.terminate()


def start_workers(plan: Plan, scheduler: Scheduler, console: Console) -> dict[str, Worker]:
    environ = plan.scope.situation.environ
    others = allocation(environ)
    others.pop(environ.get("SLURMD_NODENAME", ""), None)
    if not others:
        console.say("--spread needs a Slurm job with more than one node; compiling here")
    return {name: Worker(name, cores, plan, scheduler, console) for name, cores in others.items()}
