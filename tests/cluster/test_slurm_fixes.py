"""Fixes that need a cluster whose GPUs we do not know, and whose jobs have no network."""

import contextlib

import pytest

from support import slurm
from support.libraries import make_wheel
from support.shell import printed_fix


@pytest.fixture(scope="module")
def cluster():
    with pytest.MonkeyPatch.context() as patch, contextlib.ExitStack() as running:
        patch.setitem(slurm.NODES, "n1", "mystery")
        started = running.enter_context(slurm.running_cluster())
        patch.undo()
        yield started


@pytest.fixture
def login(shell, cluster):
    shell.with_toolkit().venv()
    return cluster.log_in(shell)


def test_unknown_gpus_are_named(login):
    assert "--arch" in login.mend("unknown-gpu", "doctor")


def test_a_job_that_could_not_download_is_submitted(login):
    wheel = make_wheel(login.folder, "plain", "1.0", {"plain.py": ""})
    with slurm.web_server(login.folder) as web:
        install = f"pip install --retries=1 {web}/{wheel.name}"
        log = login.run("srun", "sh", "-c", f"{install} 2>&1", status=1).stdout
        fix = printed_fix(login.cudabuild("explain", "-", input=log).stdout, "no-network")
        login.paste(fix.replace(" ...", f" --wait {install}"))
    login.run("python", "-c", "import plain")
