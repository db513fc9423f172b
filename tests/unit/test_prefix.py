"""cudabuild is a prefix: arguments, output and status pass through."""

import signal

import pytest

from support.shell import CUDABUILD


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
    child = shell.start(CUDABUILD, "python3", "-c", "import os; print(os.getpid())")
    assert child.communicate()[0].split() == [str(child.pid)]
    assert not list(shell.folder.glob("home/.local/share/cudabuild/builds/*"))


def test_bad_input_gets_a_cause_and_a_fix(shell):
    assert "did you mean doctor" in shell.refusal("docter", status=127)
    assert "did you mean --arch" in shell.refusal("--arhc=80", "make")
    assert "not a GPU architecture" in shell.refusal("--arch", "banana", "env")
    assert "does not run as a Python" in shell.refusal("env", "--python", "/bin/false")
    assert "no command" in shell.refusal()
    assert "MAX_JOBS" in shell.refusal("env", MAX_JOBS="many")
