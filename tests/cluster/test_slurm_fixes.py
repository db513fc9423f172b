"""Fixes that need a cluster whose GPUs we do not know, and whose jobs have no network."""

import functools
import http.server
import tempfile
import threading
from pathlib import Path

import pytest

from support import slurm
from support.libraries import make_wheel
from support.shell import printed_fix


@pytest.fixture(scope="module")
def cluster():
    with tempfile.TemporaryDirectory(prefix="slurm-") as folder:
        with pytest.MonkeyPatch.context() as patch:
            patch.setitem(slurm.NODES, "n1", "mystery")
            running = slurm.Cluster(Path(folder))
        yield running
        running.stop()


@pytest.fixture
def login(shell, cluster):
    shell.with_toolkit().venv()
    shell.env["SLURM_CONF"] = cluster.env["SLURM_CONF"]
    shell.env["PATH"] = f"{cluster.commands(shell.folder / 'slurm')}:{shell.env['PATH']}"
    return shell


def test_unknown_gpus_are_named(login):
    assert "--arch" in login.mend("unknown-gpu", "doctor")


def test_a_job_that_could_not_download_is_submitted(login):
    wheel = make_wheel(login.folder, "plain", "1.0", {"plain.py": ""})
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=login.folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        install = f"pip install --retries=1 http://127.0.0.1:{server.server_port}/{wheel.name}"
        log = login.run("srun", "sh", "-c", f"{install} 2>&1", status=1).stdout
        fix = printed_fix(login.cudabuild("explain", "-", input=log).stdout, "no-network")
        login.paste(fix.replace(" ...", f" --wait {install}"))
        server.shutdown()
    login.run("python", "-c", "import plain")
