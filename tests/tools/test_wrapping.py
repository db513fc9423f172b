"""Signals, terminals and shells, around real builds."""

import os
import pty
import signal
import subprocess
import time

import psutil
import pytest

from support.shell import CUDABUILD
from support.tools import write

SLOW = (
    "constexpr long f(int n) { return n < 2 ? n : f(n - 1) "
    "+ f(n - 2); }\nconstexpr long x = f(60);\n"
)
SLOW_LINE = "-c slow.cpp -fconstexpr-ops-limit=999999999999 -fconstexpr-cache-depth=0"


def compilers_in(folder):
    found = psutil.process_iter(["name", "cwd", "status"])
    return [
        p
        for p in found
        if p.info["name"] == "cc1plus"
        and p.info["cwd"] == str(folder)
        and p.info["status"] != "zombie"
    ]


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
@pytest.mark.parametrize(
    "command",
    [
        ["make"],
        [
            "python3",
            "-c",
            f"import os, subprocess; subprocess.Popen('$CXX {SLOW_LINE}', shell=True).wait()",
        ],
    ],
)
def test_a_signal_leaves_no_compiler_running(shell, number, command):
    write(shell.folder / "slow.cpp", SLOW)
    write(shell.folder / "Makefile", f"all:\n\t$(CXX) {SLOW_LINE}\n")
    options = {
        "env": shell.env,
        "cwd": shell.folder,
        "stderr": subprocess.DEVNULL,
        "start_new_session": True,
    }
    child = subprocess.Popen(
        [CUDABUILD, *command],
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        **options,
    )
    wait_until(lambda: compilers_in(shell.folder))
    child.send_signal(number)
    assert child.wait() == -number
    wait_until(lambda: not compilers_in(shell.folder))


def test_a_terminal_stays_a_terminal_and_gets_a_live_line(shell):
    write(shell.folder / "slow.cpp", SLOW)
    write(shell.folder / "Makefile", f"all:\n\t@test -t 1\n\t@$(CXX) {SLOW_LINE}\n")
    ours, theirs = pty.openpty()
    child = subprocess.Popen(
        [CUDABUILD, "make"], env=shell.env, cwd=shell.folder, stdout=theirs, stderr=theirs
    )
    os.close(theirs)
    seen = b""
    while b"files done, 0 from the cache, 1 compiling" not in seen:
        seen += os.read(ours, 1024)
    child.terminate()
    assert child.wait() == -signal.SIGTERM


@pytest.mark.parametrize(
    ("program", "line"),
    [
        ("sh", 'eval "$({} env)"'),
        ("tcsh", 'eval "`{} env --format csh`"'),
        ("fish", "{} env --format fish | source"),
    ],
)
def test_env_for_each_shell_keeps_text_as_text(shell, program, line):
    odd = shell.folder / "it's $(odd) `x` !1"
    done = shell.with_toolkit().run(
        program,
        "-c",
        line.format(CUDABUILD) + "; printenv CPATH; nvcc --version",
        CUDABUILD_STATE_DIR=odd,
        CPATH=odd,
    )
    assert done.stdout.startswith(f"{odd}:/") and "release 13.0" in done.stdout
