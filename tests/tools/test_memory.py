"""Use every core and never be killed."""

import pytest

from support import tools
from support.tools import write


def killing_compiler(shell, kills):
    """The real g++, whose cc1plus is killed as the kernel would kill it, the first few times."""
    script = (
        f"#!/bin/sh\necho >>{shell.folder}/tries\n[ $(wc -l "
        f"<{shell.folder}/tries) -gt {kills} ] || kill -9 $$\n"
    )
    write(
        shell.folder / "tools/cc1plus",
        script + 'exec $(g++ -print-prog-name=cc1plus) "$@"\n',
        executable=True,
    )
    write(shell.folder / "a.cpp", "int a;\n")
    return ["sh", "-c", "$CXX -Btools/ -c a.cpp"]


def test_a_killed_compile_is_retried(shell):
    assert "trying with fewer beside it" in shell.cudabuild(*killing_compiler(shell, 2)).stderr
    assert (shell.folder / "a.o").exists()


def test_retries_are_bounded(shell):
    assert "out-of-memory" in shell.cudabuild(*killing_compiler(shell, 99), status=1).stderr
    assert (shell.folder / "tries").read_text().count("\n") == 3


@pytest.mark.parametrize(
    ("nvcc", "is_raised"), [("$CUDA_HOME/bin/nvcc", True), (str(tools.NVCC), False)]
)
def test_ninja_gets_more_jobs_only_if_every_compile_is_admitted(shell, nvcc, is_raised):
    rules = "\nrule compile\n  command = %s --version && cat /proc/$$PPID/cmdline >$out\n"
    write(shell.folder / "rules", rules + "build seen: compile rules\n")
    script = f'printf "$(cat rules)\\n" "{nvcc}" >build.ninja && ninja -v -j 1'
    shell.with_toolkit().cudabuild("sh", "-c", script)
    assert (shell.folder / "seen").read_text().split("\0").count("-j") == 1 + is_raised
