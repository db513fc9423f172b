"""A private Slurm on loopback, in a network namespace of its own: its jobs have no network."""

import contextlib
import functools
import http.server
import os
import re
import socket
import subprocess
import tempfile
import threading
import time
from pathlib import Path

import psutil

from support.tools import write

NODES = {"n1": "a100", "n2": "nvidia_h100_80gb_hbm3"}
# The kernel reports this name under setarch, and still runs this machine's programs.
OTHER_CPU = {"x86_64": "i686", "aarch64": "armv8l"}[os.uname().machine]


class Cluster:
    def __init__(self, folder, size="CPUs=1 RealMemory=8000", more=None):
        """`more`: lines of slurm.conf. With them comes the node g1, which reports another CPU."""
        self.folder, self.daemons, self._size, self._more = folder, {}, size, more
        self.gpus = NODES if more is None else {**NODES, "g1": "l40s"}
        folder.chmod(0o755)  # for other users' commands
        setup = (
            "ip link set lo up && ip addr add 127.0.0.2/8 dev lo && echo up && exec sleep infinity"
        )
        self._holder = subprocess.Popen(
            ["unshare", "-n", "sh", "-c", setup], stdout=subprocess.PIPE
        )
        assert self._holder.stdout.readline() == b"up\n", "the Slurm tests need root"
        self.enter = ["nsenter", f"--net=/proc/{self._holder.pid}/ns/net"]
        self.env = {"SLURM_CONF": str(self._configure()), "PATH": "/usr/sbin:/usr/bin:/bin"}
        (folder / "key").write_bytes(os.urandom(128))
        (folder / "key").chmod(0o600)
        files = [
            f"--{name}={folder}/{name.partition('-')[0]}"
            for name in ("socket", "key-file", "pid-file", "seed-file")
        ]
        self._start("munged", "munged", "--foreground", "--force", *files)
        self.wait_until((folder / "socket").exists)
        self._start("slurmctld", "slurmctld", "-D")
        for node in self.gpus:
            cpu = ["setarch", OTHER_CPU] if node == "g1" else []
            self._start(node, *cpu, "slurmd", "-D", "-N", node)
        self.wait_until(lambda: set(self.ask("sinfo", "-h", "-o", "%t").split()) == {"idle"})

    def _configure(self):
        folder = self.folder
        lines = [
            f"ClusterName=test\nSlurmctldHost={socket.gethostname().partition('.')[0]}(127.0.0.1)",
            f"AuthInfo=socket={folder}/socket\nSlurmUser=root\nStateSaveLocation={folder}/state",
            f"SlurmdSpoolDir={folder}/spool-%n\nSlurmdPidFile={folder}/%n.pid",
            f"SlurmctldPidFile={folder}/controller.pid\nProctrackType=proctrack/linuxproc",
            "TaskPlugin=task/none\nSlurmdParameters=config_overrides\nMpiDefault=none",
            "SelectType=select/cons_tres\nSelectTypeParameters=CR_CPU_Memory\nGresTypes=gpu",
            "ReturnToService=2\nSchedulerParameters=batch_sched_delay=0\nKillWait=2",
            "PartitionName=all Nodes=n1,n2 Default=YES MaxTime=30\nPartitionName=hopper Nodes=n2",
        ]
        for port, (node, gpu) in enumerate(self.gpus.items(), 17001):
            lines.append(
                f"NodeName={node} NodeHostname=localhost NodeAddr=127.0.0.1 "
                f"Port={port} {self._size} Gres=gpu:{gpu}:1"
            )
        lines += self._more or []
        devices = [
            f"NodeName={n} Name=gpu Type={gpu} File={write(folder / f'gpu-{n}')}"
            for n, gpu in self.gpus.items()
        ]
        write(folder / "gres.conf", "\n".join(devices) + "\n")
        return write(folder / "slurm.conf", "\n".join(lines) + "\n")

    def _start(self, name, *argv):
        with (self.folder / f"{name}.log").open("w") as log:
            self.daemons[name] = subprocess.Popen(
                [*self.enter, *argv], env=self.env, stdout=log, stderr=log
            )

    def ask(self, *argv):
        return subprocess.run(
            [*self.enter, *argv], env=self.env, capture_output=True, text=True
        ).stdout

    def questions_heard(self):
        """Count, by the controller's own books, the calls that asked for its nodes."""
        counted = re.search(r"REQUEST_NODE_INFO +\(.*?count:(\d+)", self.ask("sdiag"))
        return int(counted[1])

    def log_in(self, shell):
        shell.env["SLURM_CONF"] = self.env["SLURM_CONF"]
        shell.env["PATH"] = f"{self.commands(shell.folder / 'slurm')}:{shell.env['PATH']}"
        return shell

    @staticmethod
    def wait_until(condition):
        deadline = time.monotonic() + 120
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.1)

    def commands(self, folder):
        """Slurm's real commands for a login node that, unlike the others, keeps its network."""
        for name in ("sinfo", "sbatch", "salloc", "srun", "scontrol", "scancel", "squeue"):
            write(
                folder / name,
                f'#!/bin/sh\nexec {" ".join(self.enter)} /usr/bin/{name} "$@"\n',
                executable=True,
            )
        return folder

    def processes(self):
        """All that runs in our namespace, which only this cluster has entered."""
        ours = os.readlink(f"/proc/{self._holder.pid}/ns/net")
        for process in psutil.process_iter():
            try:
                if os.readlink(f"/proc/{process.pid}/ns/net") == ours:
                    yield process
            except OSError:
                continue

    def stop(self):
        for process in list(self.processes()):
            try:
                process.kill()
            except psutil.Error:
                continue
        for child in (self._holder, *self.daemons.values()):
            child.wait()


@contextlib.contextmanager
def running_cluster(**options):
    with tempfile.TemporaryDirectory(prefix="slurm-") as folder:  # short, for its sockets' sake
        cluster = Cluster(Path(folder), **options)
        try:
            yield cluster
        finally:
            cluster.stop()


@contextlib.contextmanager
def web_server(folder, handler=http.server.SimpleHTTPRequestHandler):
    """Serve a folder to the login node. Jobs cannot reach it."""
    serve = functools.partial(handler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), serve) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
