"""cudabuild is a prefix: arguments, output, status and signals pass through."""

import os
import pty
import signal
import subprocess
import time

import psutil
import pytest
from conftest import CUDABUILD
from tools import write

SLOW = (
    "constexpr long f(int n) { return n < 2 ? n : f(n - 1) "
    "+ f(n - 2); }\nconstexpr long x = f(60);\n"
)
SLOW_LINE = "-c slow.cpp -fconstexpr-ops-limit=999999999999 -fconstexpr-cache-depth=0"


@pytest.mark.parametrize("tail", ["", " # make"])
def test_arguments_output_and_status(shell, tail):
    script = f'cat; printf "<%s>" "$@"; echo err >&2; exit 7{tail}'
    done = shell.cudabuild(
        "sh", "-c", script, "-", "--help", "a b", "", "--", "--arch=1", input="in", status=7
    )
    assert done.stdout == "in<--help><a b><><--><--arch=1>" and "err\n" in done.stderr


def test_a_death_by_signal_passes_through(shell):
    shell.cudabuild("sh", "-c", "kill -TERM $$ # make", status=-signal.SIGTERM)


def test_a_program_replaces_us_and_leaves_no_log(shell):
    child = shell.start(
        CUDABUILD, "python3", "-c", "import os; print(os.getpid(), os.getenv('PYTHONPATH'))"
    )
    assert child.communicate()[0].split() == [str(child.pid), "None"]
    assert not list(shell.folder.glob("home/.local/share/cudabuild/builds/*"))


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


def test_bad_input_gets_a_cause_and_a_fix(shell):
    assert "did you mean doctor" in shell.refusal("docter", status=127)
    assert "did you mean --arch" in shell.refusal("--arhc=80", "make")
    assert "not a GPU architecture" in shell.refusal("--arch", "banana", "env")
    assert "does not run as a Python" in shell.refusal("env", "--python", "/bin/false")
    assert "no command" in shell.refusal()
    assert "MAX_JOBS" in shell.refusal("env", MAX_JOBS="many")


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
        line.format(CUDABUILD) + "; printenv CUDA_HOME; nvcc --version",
        CUDABUILD_STATE_DIR=odd,
    )
    assert done.stdout.startswith(f"{odd}/views/") and "release 13.0" in done.stdout
