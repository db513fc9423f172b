"""A shim that is damaged, interrupted, oddly placed, or found again by what it calls."""

import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest

from support import tools
from support.tools import write


@pytest.fixture
def active(shell):
    shell.with_toolkit().activate("--arch", "90")
    write(shell.folder / "a.c", "int main(void) {}\n")
    return shell


def test_a_damaged_view_never_succeeds_and_is_mended(active):
    view, cc = Path(active.env["CUDA_HOME"]), active.env["CC"]
    active.run(cc, "a.c")
    files = [path for path in view.rglob("*") if path.is_file() and not path.is_symlink()]
    checked = [view / "view.json", view / "shim/start.py", *view.glob("shim/*/rewrite/[lm]*.py")]
    for path in [*checked, Path(cc).resolve()]:
        whole = path.read_bytes()
        path.write_bytes(whole[: whole.rfind(b"\n", 0, len(whole) // 2) + 1])
        done = active.run(cc, "a.c", status=None)
        assert done.returncode != 0 and "Traceback" not in done.stderr, path
        path.write_bytes(whole)
    (view / "host/include/cuda.h").unlink()
    assert "is damaged" in active.run(cc, "a.c", status=1).stderr
    for path in files:
        os.truncate(path, 40 if path.suffix == ".pyc" else 0)
    assert "is damaged" in active.run("sh", "-c", "$CC a.c", status=1).stderr
    active.cudabuild("--arch", "90", "sh", "-c", "rm a.out; nvcc a.c -lcuda && ./a.out")


def test_ctrl_c_at_any_moment_prints_no_traceback(active):
    for milliseconds in range(0, 60, 3):
        shim = subprocess.Popen(
            [active.env["CC"], "-c", "a.c"],
            env=active.env,
            cwd=active.folder,
            stderr=subprocess.PIPE,
            start_new_session=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        time.sleep(milliseconds / 1000)
        os.killpg(shim.pid, signal.SIGINT)
        assert shim.communicate()[1] == b""


def test_make_gets_the_signals_and_variables_that_it_would_have(active):
    write(active.folder / "Makefile", "SHELL=/bin/bash\na:\n\t@f; trap -p INT; echo x$$LC_CTYPE\n")
    for disposition in (signal.SIG_DFL, signal.SIG_IGN):
        said = [
            subprocess.check_output(
                ["bash", "-c", f"f() {{ echo called; }}; export -f f; {make}"],
                env=active.env,
                cwd=active.folder,
                preexec_fn=lambda: signal.signal(signal.SIGINT, disposition),  # noqa: B023
            )
            for make in ("make", "/usr/bin/make")
        ]
        assert said[0] == said[1] and said[0].startswith(b"called")


def test_a_wrapper_that_finds_the_shim_again_ends(shell):
    wrappers = shell.with_toolkit().folder / "wrappers"
    write(wrappers / "mycc", '#!/bin/sh\nexec ${CC:-gcc} "$@"\n', executable=True)
    others = f'$(echo "$PATH" | sed "s|{wrappers}:||")'
    for name in ("ninja", "make", "nvcc"):
        write(wrappers / name, f'#!/bin/sh\nPATH={others}\nexec {name} "$@"\n', executable=True)
    shell.env["PATH"] = f"{wrappers}:{tools.CUDA}/bin:{shell.env['PATH']}"
    shell.activate("--host-compiler", "g++")
    write(shell.folder / "a.c", "int main(void) {}\n")
    shell.run("timeout", "60", "sh", "-c", "ninja --version && make --version && nvcc -c a.c")
    write(wrappers / "mycc", '#!/bin/sh\nexec ${REAL:-${CXX:-g++}} "$@"\n', executable=True)
    shim = shell.json("env", CUDABUILD_HOST_COMPILER=wrappers / "mycc")["env"]
    shell.run("timeout", "60", shim["CXX"], "a.c", **shim)
    done = shell.run("timeout", "60", shim["CXX"], "a.c", status=1, REAL=shim["CXX"], **shim)
    assert "only calls its own shim" in done.stderr


def test_odd_characters_in_the_home(shell):
    shell.with_toolkit().env["HOME"] = str(shell.folder / 'it\'s my $home, "a:b" #1')
    shell.env["NCCL_ROOT"] = str(tools.nccl(shell.folder / "a b"))
    write(shell.folder / "a.c", "#include <nccl.h>\nint main(void) {}\n")
    rule = "a:\n\t$(CC) -I$(NCCL_HOME)/include -MD -c a.c\n\t$(CUDA_HOME)/bin/nvcc a.o -o a\n"
    write(shell.folder / "Makefile", rule)
    view = Path(shell.json("env")["env"]["CUDA_HOME"])
    try:
        shell.cudabuild("make")
        shell.run("./a")
    finally:
        shutil.rmtree(view)
        shutil.rmtree(view.parent.with_name("launchers") / view.name)
