"""A terminal gets a failure's first error and its fix. The log, and a script, get everything."""

import os
import pty
import re
import subprocess

import pytest

from support.shell import CUDABUILD, UV
from support.tools import write

BACKEND = """import subprocess
def build_wheel(*_, **__):
    print(*(f"chatter {n}" for n in range(130)), sep="\\n", flush=True)
    subprocess.run(["gcc", "-c", "a.c"], check=True)
"""
PROJECT = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'


def on_terminal(shell, *words):
    ours, theirs = pty.openpty()
    streams = {"stdin": subprocess.DEVNULL, "stdout": theirs, "stderr": theirs}
    with subprocess.Popen([CUDABUILD, *words], env=shell.env, cwd=shell.folder, **streams) as run:
        os.close(theirs)
        screen = b""
        try:
            while data := os.read(ours, 1 << 16):
                screen += data
        except OSError:  # how a terminal ends
            os.close(ours)
    assert run.returncode == 1, screen
    return screen.decode().replace("\r\n", "\n")


@pytest.fixture
def broken(shell):
    shell.venv()
    write(shell.folder / "p/pyproject.toml", PROJECT)
    write(shell.folder / "p/backend.py", BACKEND)
    write(shell.folder / "p/a.c", "int first = one;\nint second = two;\n")
    return shell


@pytest.mark.parametrize("installer", [["pip"], [UV, "pip"]], ids=["pip", "uv"])
def test_a_terminal_gets_the_first_error(broken, installer):
    screen = on_terminal(broken, *installer, "install", "--no-index", "./p")
    assert "chatter" not in screen and "two" not in screen and screen.count("\n") < 25, screen
    assert re.search(r"first error: a.c:1:13: .*\n +1 \| int first = one;\n.*\^~~\n  fix: ", screen)
    log = re.search(r"with 1\d\d lines that are left out here, is (\S+)", screen)[1]
    with open(log) as file:
        assert file.read().count("chatter") == 130


def test_a_script_and_a_verbose_build_get_everything(broken):
    install = [UV, "pip", "install", "--no-index", "./p"]
    assert broken.cudabuild(*install, status=1).stderr.count("chatter") == 130
    assert on_terminal(broken, "-v", *install).count("chatter") == 130


def test_a_dump_with_no_error_in_it_is_shown(broken):
    write(broken.folder / "p/backend.py", BACKEND.partition("    subprocess")[0] + "    exit(1)\n")
    assert on_terminal(broken, UV, "pip", "install", "--no-index", "./p").count("chatter") == 130
